"""The studies that the kit drafts."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kgrrg_sdk import Reporter, StudyFiles, find_studies
from kgrrg_sdk.errors import KgrrgError


def variants(chest: Path, folder: Path, count: int) -> list[StudyFiles]:
    """Crops of one radiograph at several contrasts. Every second study has a made-up lateral view too."""
    folder.mkdir(exist_ok=True)
    whole, studies = np.asarray(Image.open(chest)) / 255, []
    for number in range(count):
        random = np.random.default_rng(number)
        top, bottom, left, right = random.integers(1, len(whole) // 10, 4)
        views = [whole[top:-bottom, left:-right] ** random.uniform(0.6, 1.8), _lateral(random)][
            : 1 + number % 2
        ]
        paths = [folder / f"{number}-{view}.png" for view in range(len(views))]
        for path, view in zip(paths, views, strict=True):
            if not path.exists():
                Image.fromarray((255 * view).astype(np.uint8)).save(path, compress_level=1)
        studies.append(StudyFiles(tuple(map(str, paths)), None))
    return studies


def own_studies(folder: Path, count: int, model: str | None) -> list[StudyFiles]:
    """The first `count` in a site's folder that `model`, or the packaged one, drafts on the CPU."""
    reporter, studies = Reporter(model, "cpu"), list[StudyFiles]()
    for study in find_studies(folder):
        if len(studies) < count and isinstance(study, StudyFiles) and reporter.attempt(study.paths).report:
            studies.append(study)
    if not studies:
        raise KgrrgError("--data holds no study that can be drafted with the packages on this machine")
    return studies


def _lateral(random: np.random.Generator) -> Any:
    y, x = np.mgrid[-1:1:256j, -1:1:256j]
    lung = np.exp(-((((x - random.uniform(-0.1, 0.1)) / 0.5) ** 2 + ((y + 0.2) / 0.6) ** 2) ** 2))
    return (0.8 - 0.6 * x**4 + 0.15 * y - 0.45 * lung + random.normal(0, 0.01, x.shape)).clip(0, 1)
