"""A site table's columns of anatomy: a `mask` of lungs and heart, and the cardiothoracic ratio, `ctr`."""

from pathlib import Path

import numpy as np
from PIL import Image

from kgrrg.trainer.data.annotations import Organs
from kgrrg.trainer.data.tables import Row

ORGAN_COLUMNS = ("mask", "ctr")


def organs_of(row: Row, image: Path, folder: Path) -> Organs | None:
    """None if both cells are empty. Raises `ValueError`."""
    name, ratio = (row.given(column) for column in ORGAN_COLUMNS)
    mask = folder / name.replace("\\", "/") if name else None
    if mask:
        read_organ_mask(mask)
    return Organs(image, mask, _ratio(ratio) if ratio else None) if mask or ratio else None


def read_organ_mask(path: Path) -> Image.Image:
    """Its values, from 0 to 3, in 8 bits. Raises `ValueError`."""
    try:
        with Image.open(path, formats=("PNG", "TIFF")) as picture:
            values = np.asarray(picture if picture.mode == "P" else picture.convert("I"))
    except (OSError, Image.DecompressionBombError) as error:
        fault = getattr(error, "strerror", None) or "not a whole PNG or TIFF mask"
        raise ValueError(f"{path}: {fault}") from error
    if not 0 < values.max() <= 3:
        raise ValueError(
            f"{path}: an organ mask has 1 for the patient's left lung, 2 for the right, 3 for the heart"
        )
    return Image.fromarray(values.astype(np.uint8))


def _ratio(cell: str) -> float:
    try:
        ratio = float(cell.replace(",", ".").removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        ratio = 0
    if not 0 < ratio < 1:
        raise ValueError(f"ctr is {cell[:20]!r}; give a fraction, such as 0.47")
    return ratio
