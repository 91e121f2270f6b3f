"""Look again at a part of an image that the gate doubts: the field inside a border, or the chest in a long film."""

from collections.abc import Callable
from typing import NamedTuple

from kgrrg_sdk.arrays import Floats, Pixels
from kgrrg_sdk.backends.interface import Backend, ViewFeatures
from kgrrg_sdk.coded import Coded
from kgrrg_sdk.description import ModelDescription
from kgrrg_sdk.errors import UnsuitableImageError
from kgrrg_sdk.imaging.borders import collimated_field
from kgrrg_sdk.imaging.gate import Inspection, Verdict, gate_distances, inspect_images, judge
from kgrrg_sdk.imaging.header import Header
from kgrrg_sdk.imaging.preprocess import Prepared, Window, prepare

_TYPICAL = 0.5  # of the gate's limit: a whole chest this near is not searched for a border
# Of an accepted image. A narrower border, unless noisy, is one that the model learnt with.
_LARGEST_FIELD = 0.75
_NEARER = 0.85  # of an accepted image's distance, which its field must beat
_UPPER_PARTS = [(0.8, 1.0), (0.8, 0.8), (0.7, 1.0), (0.7, 0.8), (0.6, 1.0), (0.6, 0.8)]  # height and width
_PICTURE_OUTSIDE = Coded(
    "partly_read", "only a part of the image was read, and the rest may hold another picture"
)
_ONLY_UPPER_PART = Coded(
    "partly_read", "the chest fills little of the image, so only its upper part was read"
)


class Look(NamedTuple):
    """A part of an image, and what the gate and the encoder made of it."""

    prepared: Prepared
    inspection: Inspection
    features: ViewFeatures  # of this one image
    distances: Floats
    verdict: Verdict  # of the pixels alone
    warnings: tuple[Coded, ...] = ()


def second_look(
    image: Pixels,
    first: Inspection,
    distances: Floats,
    backend: Backend,
    model: ModelDescription,
    prototypes: Floats,
) -> Look | None:
    """A part of the shrunk `image` to use in place of the whole, whose `first` inspection and `distances` are given."""

    def weigh(inspection: Inspection, distances: Floats) -> Verdict:
        return judge(inspection, distances, model.gate_limits, Header())

    def look(window: Window) -> Look | None:
        try:
            prepared = prepare(image, model.image_size, window)
        except UnsuitableImageError:  # That part is blank.
            return None
        (inspection,) = inspect_images(prepared.pixels[None], backend.inspect)
        features = backend.encode(inspection.pixels[None])
        (own,) = gate_distances(features.embedding, prototypes)
        return Look(prepared, inspection, features, own, weigh(inspection, own))

    before = weigh(first, distances)
    if not before.objection and before.whole and before.distance < _TYPICAL * model.max_gate_distance:
        return None
    if inside := _inside_border(image, before, look):
        return inside
    # Only what is laid out like a frontal: more tries must not give other anatomy more chances.
    if before.objection and before.projection == "frontal" and before.distance <= model.max_gate_distance:
        return _upper_part(image, look)
    return None


def _inside_border(image: Pixels, before: Verdict, look: Callable[[Window], Look | None]) -> Look | None:
    field = collimated_field(image)
    if not field or not (before.objection or field.has_noisy_border or field.share < _LARGEST_FIELD):
        return None
    if not (inside := look(field.window)):
        return None
    if field.has_picture_outside:
        inside = inside._replace(warnings=(_PICTURE_OUTSIDE,))
    after = inside.verdict
    # Noise is never anatomy, so this holds even if it turns out to hide half of the chest.
    if field.has_noisy_border and not before.objection:
        return inside
    is_nearer = after.distance < _NEARER * before.distance and after.whole >= before.whole
    return inside if not after.objection and (before.objection or is_nearer) else None


def _upper_part(image: Pixels, look: Callable[[Window], Look | None]) -> Look | None:
    """The largest that shows a whole, upright frontal."""
    rows, columns = image.shape
    for height, width in _UPPER_PARTS:
        margin = round(columns * (1 - width) / 2)
        part = look((slice(0, round(rows * height)), slice(margin, columns - margin)))
        if (
            part
            and part.verdict.projection == "frontal"
            and not (part.verdict.objection or part.verdict.warnings)
        ):
            return part._replace(warnings=(_ONLY_UPPER_PART,))
    return None
