"""DICOM's grey-scale chain: padding, modality transform, one VOI step, one inversion, shutters."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels import apply_color_lut

from kgrrg_sdk.arrays import Pixels
from kgrrg_sdk.errors import UnreadableImageError, UnsuitableImageError
from kgrrg_sdk.imaging.colour import grey_channel
from kgrrg_sdk.imaging.header import code_of, number_of
from kgrrg_sdk.imaging.preprocess import WORKING_SIDE, shrink
from kgrrg_sdk.imaging.shutter import Mask, shutter_opening
from kgrrg_sdk.notice import Notice

Values = NDArray[np.float64]
Transform = Callable[[Values], Values]

# Of the pixels, apart from flat background, that a VOI step must leave between its black and its white.
_LEAST_VISIBLE_SHARE = 0.65


def displayed(stored: NDArray[Any], dataset: Dataset) -> tuple[Pixels, list[Notice]]:
    """The image as a viewer shows it, bone bright and shrunk, and warnings about its header."""
    warnings: list[Notice] = []
    opening = shutter_opening(dataset, warnings)
    pixels = _grey(stored, dataset, opening, warnings)
    if opening is None:
        return pixels, warnings
    # Black, whatever shade the header asks for, and also where a shrunk pixel is only partly hidden.
    visible = shrink(opening) == 1
    return np.where(visible, pixels, pixels.min(where=visible, initial=pixels.max())), warnings


def _grey(stored: NDArray[Any], dataset: Dataset, opening: Mask | None, warnings: list[Notice]) -> Pixels:
    photometric = code_of(dataset, "PhotometricInterpretation")
    if photometric == "PALETTE COLOR":
        return shrink(grey_channel(apply_color_lut(stored, dataset)))
    if stored.ndim == 3:
        stored = grey_channel(stored)
        if not photometric.startswith("MONOCHROME"):
            return shrink(stored)
    if photometric.startswith(("RGB", "YBR")):  # The tag is wrong, or the colour channels were empty.
        photometric = "MONOCHROME2"
    if photometric not in ("", "MONOCHROME1", "MONOCHROME2"):
        raise UnreadableImageError("PhotometricInterpretation does not fit an image with one channel")

    grid = np.s_[:: max(1, len(stored) // 256), :: max(1, stored.shape[1] // 256)]
    sample = (stored[grid] if opening is None else stored[grid][opening[grid]]).astype(np.float64)
    sample = sample[~_is_padding(sample, dataset)]
    if sample.size == 0 or sample.min() == sample.max():
        raise UnsuitableImageError(Notice("blank", "the image is blank"))
    modality = _modality_transform(dataset)
    voi = _choose_voi(modality(sample), dataset, warnings)
    sign = -1 if _is_inverted(photometric, dataset, warnings) else 1
    black = (sign * voi(modality(sample))).min()
    has_padding = number_of(dataset, "PixelPaddingValue") is not None

    def chain(values: Values) -> Pixels:
        shown = sign * voi(modality(values)) - black
        if has_padding:
            shown[_is_padding(values, dataset)] = 0
        return shown.astype(np.float32)

    if stored.itemsize > 2:
        strips = [chain(strip.astype(np.float64)) for strip in np.array_split(stored, 16)]
        return shrink(np.concatenate(strips))
    # Padding is a code, and cannot be averaged.
    if max(stored.shape) >= 2 * WORKING_SIDE and not has_padding:
        strips = np.array_split(shrink(stored), 4)
        return np.concatenate([chain(strip.astype(np.float64)) for strip in strips])
    # Run the chain once for each possible value, not for each pixel.
    unsigned = f"u{stored.itemsize}"
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    every_value = np.arange(256**stored.itemsize, dtype=unsigned).view(stored.dtype)
    return shrink(chain(every_value.astype(np.float64))[stored.view(unsigned)])


def _is_padding(values: Values, dataset: Dataset) -> NDArray[np.bool_]:
    first = number_of(dataset, "PixelPaddingValue")
    if first is None:
        return np.zeros(values.shape, bool)
    limit = number_of(dataset, "PixelPaddingRangeLimit")
    ends = [_as_stored(end, dataset) for end in (first, first if limit is None else limit)]
    return (values >= min(ends)) & (values <= max(ends))


def _as_stored(value: float, dataset: Dataset) -> float:
    """Undo the writing of a negative value with an unsigned VR."""
    return value - 65536 if dataset.get("PixelRepresentation") == 1 and value >= 32768 else value


def _modality_transform(dataset: Dataset) -> Transform:
    if dataset.get("ModalityLUTSequence"):
        return _lookup(dataset.ModalityLUTSequence[0], dataset)
    slope, intercept = number_of(dataset, "RescaleSlope") or 1, number_of(dataset, "RescaleIntercept") or 0
    return (
        (lambda values: values) if (slope, intercept) == (1, 0) else lambda values: values * slope + intercept
    )


def _choose_voi(sample: Values, dataset: Dataset, warnings: list[Notice]) -> Transform:
    if (graded := sample[(sample > sample.min()) & (sample < sample.max())]).size:
        sample = graded
    for name, transform in _voi_steps(dataset, warnings):
        black, white = np.sort(transform(np.array([-1e12, 1e12])))
        margin = (white - black) * 1e-4
        shown = transform(sample)
        if np.mean((shown > black + margin) & (shown < white - margin)) >= _LEAST_VISIBLE_SHARE:
            return transform
        warnings.append(
            Notice("display_step_skipped", f"the {name} hides much of the image, so it was not applied")
        )
    return lambda values: values


def _voi_steps(dataset: Dataset, warnings: list[Notice]) -> Iterator[tuple[str, Transform]]:
    if dataset.get("VOILUTSequence"):
        try:
            yield "VOI LUT", _lookup(dataset.VOILUTSequence[0], dataset)
        except UnreadableImageError:
            warnings.append(Notice("display_step_skipped", "the VOI LUT is damaged, so it was not applied"))
    centre, width = number_of(dataset, "WindowCenter"), number_of(dataset, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return
    function = code_of(dataset, "VOILUTFunction")
    if function == "SIGMOID":
        yield "window", lambda values: np.tanh(2 * (values - centre) / width)
    else:
        # PS3.3 C.11.2.1.2: LINEAR counts a window's width in whole values, and LINEAR_EXACT does not.
        low = centre - width / 2
        span = width if function == "LINEAR_EXACT" or width <= 1 else width - 1
        yield "window", lambda values: np.clip((values - low) / span, 0, 1)


def _lookup(item: Dataset, dataset: Dataset) -> Transform:
    descriptor, data = item.get("LUTDescriptor"), item.get("LUTData")
    if descriptor is None or data is None or np.size(descriptor) != 3:
        raise UnreadableImageError("a lookup table lacks its descriptor or its data")
    count, first = descriptor[0] % 65536 or 65536, _as_stored(descriptor[1], dataset)
    if isinstance(data, bytes):
        word = ">u2" if dataset.original_encoding[1] is False else "<u2"
        data = np.frombuffer(data, word if len(data) >= 2 * count else "u1", min(count, len(data)))
    table = np.atleast_1d(np.asarray(data, np.float64))[:count]
    if len(table) < count:
        raise UnreadableImageError("a lookup table is shorter than its descriptor says")
    return lambda values: table[np.clip(np.rint(values - first), 0, count - 1).astype(np.intp)]


def _is_inverted(photometric: str, dataset: Dataset, warnings: list[Notice]) -> bool:
    shape = code_of(dataset, "PresentationLUTShape")
    if not photometric:
        return shape == "INVERSE"
    inverted = photometric == "MONOCHROME1"
    if shape == ("IDENTITY" if inverted else "INVERSE"):
        warnings.append(
            Notice(
                "polarity_conflict",
                f"PresentationLUTShape {shape} contradicts {photometric}, which was followed",
            )
        )
    return inverted
