"""Decide from pixels and tags whether an image is an upright, positive chest radiograph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kgrrg_sdk.arrays import Floats, Pixels
from kgrrg_sdk.coded import Coded
from kgrrg_sdk.imaging.header import Header

#: The inspector's outputs. Each group is a softmax.
KIND, TURN, POLARITY, MIRROR = slice(0, 3), slice(3, 7), slice(7, 9), slice(9, 11)
CHEST, PARTIAL, OTHER = range(3)

Projection = Literal["frontal", "lateral"]
PROJECTIONS: tuple[Projection, ...] = ("frontal", "lateral")

CUT_OFF = Coded(
    "cut_off", "the chest may not be whole in the frame; the draft cannot speak for what is cut off"
)
MIRRORED = Coded("mirrored", "the image looks mirrored, or shows dextrocardia; check left and right")
BURNT_OUT = Coded(
    "burnt_out", "much of the lungs is burnt out to black; the draft cannot speak for what is lost there"
)

_NOT_A_CHEST = Coded("not_a_chest", "the image does not look like a chest radiograph")
_DOUBTFUL = Coded("not_upright", "the image does not look like an upright, positive chest radiograph")
_SURE = 0.9
_SURE_OF_MIRROR = 0.99
_LEAST_WHOLE = 0.8  # warns of under 1% of validation frontals
_LUNGS = (0.2, 0.65), (0.2, 0.8)  # the rows and columns of a frontal that hold no background
_MOST_BLACK = 0.06  # of those. No film of 4,682 from five collections has 2%.
_BASES, _LEAST_DETAIL = (0.6, 0.9), 0.005  # rows; each of 1,737 validation frontals has three times that
_RADIOGRAPHY = {"", "CR", "DX", "DR", "RG", "OT", "SC"}
_UNLEARNT_VIEWS = {"RLD", "LLD", "RLO", "LLO", "RAO", "LAO", "RPO", "LPO"}  # decubitus and oblique
_ADULT_YEARS = 18


@dataclass(frozen=True)
class Inspection:
    """The image, put right if need be, with the inspector's outputs for it."""

    pixels: Pixels
    seen: Floats
    turns: int = 0  # quarter turns clockwise
    inverted: bool = False

    @property
    def corrections(self) -> list[Coded]:
        """What was done, in words."""
        done = [Coded("inverted", "the image was a negative, and was inverted")] if self.inverted else []
        if self.turns:
            done.append(
                Coded("turned", f"the image was not upright, and was turned {90 * self.turns}° clockwise")
            )
        return done


@dataclass(frozen=True)
class Verdict:
    """With an `objection`, the image should not be drafted from."""

    projection: Projection
    distance: float
    warnings: tuple[Coded, ...]
    objection: Coded | None
    whole: bool


def inspect_images(images: Pixels, inspector: Callable[[Pixels], Floats]) -> list[Inspection]:
    """Turn and invert each of the prepared `images`, if the bundle's `inspector` is sure of the result."""
    inspections = [Inspection(pixels, seen) for pixels, seen in zip(images, inspector(images), strict=True)]
    proposed = {}
    for row, inspection in enumerate(inspections):
        turns, negative = int(inspection.seen[TURN].argmax()), bool(inspection.seen[POLARITY].argmax())
        if turns or negative:
            corrected = np.rot90(-inspection.pixels if negative else inspection.pixels, -turns)
            proposed[row] = Inspection(np.ascontiguousarray(corrected), inspection.seen, turns, negative)
    if proposed:
        second_looks = inspector(np.stack([proposal.pixels for proposal in proposed.values()]))
        for (row, proposal), again in zip(proposed.items(), second_looks, strict=True):
            if min(again[TURN][0], again[POLARITY][0], 1 - again[OTHER]) >= _SURE:
                inspections[row] = replace(proposal, seen=again)
    return inspections


def gate_distances(embeddings: Floats, prototypes: Floats) -> Floats:
    """The cosine distance from each embedding to each projection's nearest prototype: [images, projections].

    `prototypes` is [projections, count, width], and each has unit length.
    """
    lengths = np.maximum(np.linalg.norm(embeddings, axis=-1), 1e-6)
    # Not `@`, for the reason given in `StudyIndex.nearest`.
    return 1 - np.vecdot(prototypes[:, :, None], embeddings).max(axis=1).T / lengths[:, None]


def judge(inspection: Inspection, distances: Floats, limits: tuple[float, float], header: Header) -> Verdict:
    """Weigh what the inspector saw, the image's row of `gate_distances`, and its tags."""
    seen, distance = inspection.seen, float(distances.min())
    projection = PROJECTIONS[int(distances.argmin())]
    objection = None
    if not distance <= limits[PROJECTIONS.index(projection)] or seen[OTHER] >= _SURE:
        objection = _NOT_A_CHEST
    elif not min(seen[TURN][0], seen[POLARITY][0]) > 0.5:
        objection = _DOUBTFUL
    warnings = inspection.corrections
    whole = projection != "frontal" or (bool(seen[CHEST] >= _LEAST_WHOLE) and _has_bases(inspection.pixels))
    if not objection and not whole:
        warnings.append(CUT_OFF)
    if not objection and projection == "frontal" and seen[MIRROR][1] >= _SURE_OF_MIRROR:
        warnings.append(MIRRORED)
    if not objection and projection == "frontal" and _is_burnt_out(inspection.pixels):
        warnings.append(BURNT_OUT)
    warnings += _tag_warnings(header, projection)
    return Verdict(projection, distance, tuple(warnings), tag_objection(header) or objection, whole)


def _has_bases(pixels: Pixels) -> bool:
    """Whether there is any detail where the lungs end. A graded border has none, and can pass for an abdomen."""
    rows = pixels[_lines(_BASES, len(pixels))][:: max(1, len(pixels) // 40), ::2]
    return bool(np.abs(np.diff(rows, 2, axis=0)).mean() >= _LEAST_DETAIL)


def _is_burnt_out(pixels: Pixels) -> bool:
    """Whether a prepared frontal's lungs are clipped. Equalising leaves every clipped pixel at -1."""
    lungs = pixels[tuple(_lines(shares, len(pixels)) for shares in _LUNGS)]
    return bool(np.mean(lungs <= -0.99) > _MOST_BLACK)


def _lines(shares: tuple[float, float], side: int) -> slice:
    start, stop = shares
    return slice(int(start * side), int(stop * side))


def tag_objection(header: Header) -> Coded | None:
    """Why the tags alone rule an image out, if they do."""
    if header.modality not in _RADIOGRAPHY:
        return Coded("not_radiography", f"Modality is {header.modality}, which is not radiography")
    if header.is_animal:
        return Coded("animal", "PatientSpeciesDescription names an animal")
    return None


def _tag_warnings(header: Header, projection: str) -> list[Coded]:
    warnings = []
    if header.names_other_part:
        warnings.append(Coded("other_body_part", f"BodyPartExamined is {header.body_part}, not the chest"))
    if header.tagged_view not in (None, projection):
        warnings.append(
            Coded(
                "view_conflict",
                f"ViewPosition says {header.tagged_view}, but the pixels show a {projection} view",
            )
        )
    if header.view_position in _UNLEARNT_VIEWS:
        warnings.append(
            Coded(
                "unusual_view", f"ViewPosition is {header.view_position}, a view that the model did not learn"
            )
        )
    if header.for_processing:
        warnings.append(
            Coded(
                "for_processing",
                "the image is marked for processing, and the model learnt from presentation images",
            )
        )
    if header.age_years is not None and header.age_years < _ADULT_YEARS:
        warnings.append(Coded("child", "the header shows a child, and the model learnt from adults"))
    return warnings
