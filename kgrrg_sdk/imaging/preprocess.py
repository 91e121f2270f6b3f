"""Turn a displayed grey image into model input. Training and inference both call `prepare`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kgrrg_sdk.arrays import Pixels
from kgrrg_sdk.bundle.manifest import ImageInput
from kgrrg_sdk.errors import UnsuitableImageError
from kgrrg_sdk.geometry import Geometry
from kgrrg_sdk.notice import Notice

#: A larger image is shrunk to between this and twice this, before anything else.
WORKING_SIDE = 512
_FLAT_SPREAD = 0.02  # of the image's range
_MARKER_SHARE = 0.04  # of each end of a line's values, so that a label on a border does not save it
_SMALLEST_CROP = 0.15  # of each side
_BINS = 256
_STRIP, _SHRUNK_STRIP = 32, 128  # rows

#: The rows and columns of a part of an image.
Window = tuple[slice, slice]


class Prepared(NamedTuple):
    """A model's input, and where it lies in the image that it was made from."""

    pixels: Pixels
    geometry: Geometry


def prepare(image: Pixels, size: int, field: Window | None = None) -> Prepared:
    """Crop flat borders, squash to `size` × `size` and equalise the histogram into [-1, 1].

    With `field`, only that part of the shrunk image is used.
    """
    image = shrink(image)
    (height, width), (rows, columns) = image.shape, within_borders(image[field] if field else image)
    if field:
        rows, columns = (
            slice(outer.start + inner.start, outer.start + inner.stop)
            for outer, inner in zip(field, (rows, columns), strict=True)
        )
    crop = (columns.start / width, rows.start / height, columns.stop / width, rows.stop / height)
    return Prepared(equalise(resize(image[rows, columns], size)), Geometry(crop))


def network_input(image: Pixels, geometry: Geometry, inverted: bool, wanted: ImageInput) -> Pixels:
    """The part of a shrunk `image` that `geometry` holds, as a graph takes it. One channel has no axis."""
    pixels = resize(image[window_of(geometry, image.shape)], wanted.size)
    pixels = equalise(pixels) if wanted.normalisation == "equalised" else 2 * unit_range(pixels) - 1
    pixels = np.rot90(-pixels if inverted else pixels, -geometry.turns)
    mean, deviation = (np.array(own, np.float32)[:, None, None] for own in (wanted.mean, wanted.deviation))
    channels = (np.stack([pixels] * wanted.channels) - mean) / deviation
    return np.ascontiguousarray(channels[0] if wanted.channels == 1 else channels)


def window_of(geometry: Geometry, shape: tuple[int, ...]) -> Window:
    """The rows and columns of its crop, in an image of `shape`."""
    left, top, right, bottom = np.rint(np.multiply(geometry.crop, shape[::-1] * 2)).astype(int).tolist()
    return slice(top, bottom), slice(left, right)


def unit_range(image: Pixels) -> Pixels:
    """Scaled into [0, 1]."""
    low, high = robust_range(image)
    return np.clip((image - low) / (high - low), 0, 1)


def shrink(image: NDArray[Any]) -> Pixels:
    """Average blocks of a large image, leaving each side at least 512 pixels."""
    rows, columns = (max(1, side // WORKING_SIDE) for side in image.shape)
    if rows == columns == 1:
        return np.ascontiguousarray(image, np.float32)
    # In a few strips: fresh memory for the whole image costs more than the sums, and so do many small calls.
    strips = (
        image[start : start + _SHRUNK_STRIP * rows] for start in range(0, len(image), _SHRUNK_STRIP * rows)
    )
    return np.concatenate([_block_means(strip, rows, columns) for strip in strips])


def _block_means(image: NDArray[Any], rows: int, columns: int) -> Pixels:
    # Most films' sums fit in 16 bits, where they are just as exact and five times as quick.
    is_narrow = image.dtype.kind == "u" and image.itemsize <= 2 and int(image.max()) * rows < 2**16
    kind, (height, width) = np.uint16 if is_narrow else np.float32, image.shape
    whole = height - height % rows
    down = image[:whole].reshape(-1, rows, width).sum(axis=1, dtype=kind)
    if whole < height:
        down = np.concatenate([down, image[whole:].sum(axis=0, dtype=kind, keepdims=True)])
    sums: Pixels = down[:, ::columns].astype(np.float32)
    for offset in range(1, columns):
        part = down[:, offset::columns]
        sums[:, : part.shape[1]] += part
    widths = np.arange(width, 0, -columns, dtype=np.float32).clip(max=columns)
    sums[:-1] /= rows * widths
    sums[-1] /= (height % rows or rows) * widths
    return sums


def resize(image: Pixels, size: int) -> Pixels:
    """Squash to a square, with antialiasing."""
    return np.asarray(Image.fromarray(image).resize((size, size), Image.Resampling.BILINEAR))


def within_borders(image: Pixels) -> Window:
    """The rows and columns that are left without the outer ones that are flat, whatever their shade."""
    low, high = robust_range(image)
    tolerance = _FLAT_SPREAD * (high - low)
    smallest = [_SMALLEST_CROP * side for side in image.shape]
    rows, columns = map(range, image.shape)
    # A side border makes the rows of a top border of another shade look busy, so go round twice.
    for _ in range(2):
        before = image.shape
        image = image[busy := _busy_rows(image, tolerance, smallest[0])]
        rows = rows[busy]
        image = image[:, busy := _busy_rows(image.T, tolerance, smallest[1])]
        columns = columns[busy]
        if image.shape == before:
            break
    return slice(rows.start, rows.stop), slice(columns.start, columns.stop)


def equalise(image: Pixels) -> Pixels:
    """Map each value to its rank, so that windowing and detector response matter little."""
    low, high = robust_range(image)
    # In place, since fresh memory for each step costs more than the step.
    position = np.subtract(image, low, dtype=np.float32)
    position *= _BINS / (high - low)
    whole = np.floor(np.clip(position, 0, _BINS - 1e-3, out=position))
    position -= whole
    bins = whole.astype(np.intp)
    share = (np.bincount(bins.ravel(), minlength=_BINS) / bins.size).astype(np.float32)
    position *= (2 * share).take(bins, out=whole, mode="wrap")
    position += (2 * (np.cumsum(share) - share)).take(bins, out=whole, mode="wrap")
    position -= 1
    return position


def robust_range(image: Pixels) -> tuple[float, float]:
    """The lowest and highest values, without outliers such as a marker."""
    values = image[::2, ::2].flatten()
    outliers = values.size // 500
    # One rank at a time, since NumPy has vector code only for that.
    low, high = (float(np.partition(values, rank)[rank]) for rank in (outliers, -1 - outliers))
    if not high > low:
        raise UnsuitableImageError(Notice("blank", "the image is blank"))
    return low, high


def _busy_rows(image: Pixels, tolerance: float, smallest: float) -> slice:
    first = _flat_rows(image, tolerance)
    last = len(image) - 1 - _flat_rows(image[first:][::-1], tolerance)
    return slice(None) if first == len(image) or last - first < smallest else slice(first, last + 1)


def _flat_rows(image: Pixels, tolerance: float) -> int:
    """How many rows at the top are flat. Most images have few, so only a strip is sorted at a time."""
    for start in range(0, len(image), _STRIP):
        ordered = np.sort(image[start : start + _STRIP, ::2], axis=1)
        skipped = int(_MARKER_SHARE * ordered.shape[1])
        if (busy := ordered[:, -1 - skipped] - ordered[:, skipped] > tolerance).any():
            return start + int(busy.argmax())
    return len(image)
