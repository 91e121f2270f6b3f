"""Tell a thumbnail from a small radiograph. When in doubt it is a radiograph, and gets its draft."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.errors import InputError
from kgrrg_sdk.imaging.guard import guarded
from kgrrg_sdk.imaging.limits import MAX_STUDY_IMAGES, MIN_SIDE
from kgrrg_sdk.imaging.reading import read_image
from kgrrg_sdk.studies.survey import Entry

_LONGEST_SIDE, _MOST_OF_ORIGINAL = 512, 0.75
# Among 500 NIH films, no two scored over 0.87. JPEG thumbnails of 64 pixels or more scored 0.93 and up.
_SAME_PICTURE = 0.9
_FILE_NAME = re.compile(r"thumb|preview|(?<![a-z])icon(?![a-z])", re.IGNORECASE)
_FOLDER_NAME = re.compile(r"[._]?(?:thumb|thumbnail|preview|icon)s?", re.IGNORECASE)


def find_thumbnails(images: Sequence[Entry]) -> list[Entry]:
    """The small images that name no study, that nobody asked for, and that stand for a larger one nearby."""
    within: dict[Path, list[Entry]] = defaultdict(list)
    dicom_near: dict[Path, list[Entry]] = defaultdict(list)
    for image in images:
        within[image.place.parent].append(image)
        if image.study_uid:
            for folder in image.place.parents[:2]:
                dicom_near[folder].append(image)
    side, outline = cache(_longer_side), cache(_outline)

    def is_thumbnail(small: Entry) -> bool:
        folder = small.place.parent
        own_folder = bool(_FOLDER_NAME.fullmatch(folder.name))
        called_so = own_folder or bool(_FILE_NAME.search(small.place.name))
        home = folder.parent if own_folder else folder
        near = dicom_near[home] or (within[home] if called_so else [])
        if not near or not 0 < side(small) <= _LONGEST_SIDE:
            return False
        larger = (image for image in near if side(small) <= _MOST_OF_ORIGINAL * side(image))
        if called_so or side(small) < MIN_SIDE:
            return any(larger)
        originals = list(larger)
        if len(originals) > MAX_STUDY_IMAGES:
            originals = [
                image for image in originals if small.place.stem in (image.place.stem, image.place.name)
            ]
        return any(outline(small) @ outline(image) >= _SAME_PICTURE for image in originals)

    return [
        image
        for image in images
        if not (image.study_uid or image.named or image.listing) and is_thumbnail(image)
    ]


def _longer_side(image: Entry) -> int:
    """0 if it is not known."""
    if image.side is not None:
        return image.side
    try:
        with (
            guarded("the picture is damaged"),
            Image.open(image.path, formats=("PNG", "JPEG", "TIFF")) as opened,
        ):
            return max(opened.size)
    except InputError:
        return 0


def _outline(image: Entry) -> Floats:
    """A coarse map of the image's edges, of unit length, which a change of size or contrast hardly moves."""
    try:
        picture = Image.fromarray(np.asarray(read_image(image.path), np.float32))
    except InputError:
        picture = Image.new("F", (MIN_SIDE, MIN_SIDE))
    coarse = np.asarray(picture.resize((32, 32), Image.Resampling.BOX))[2:-2, 2:-2]
    steps = np.concatenate([np.diff(coarse, axis=axis).ravel() for axis in (0, 1)])
    edges: Floats = np.sign(steps) * np.sqrt(np.abs(steps))
    return edges / (float(np.linalg.norm(edges)) or 1.0)
