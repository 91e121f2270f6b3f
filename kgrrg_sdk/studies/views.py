"""From the images of one study to the one or two views that the model reads."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kgrrg_sdk.arrays import Floats, Pixels
from kgrrg_sdk.backends.interface import Backend, ViewFeatures
from kgrrg_sdk.description import ModelDescription
from kgrrg_sdk.errors import InputError, StudyError, UnsuitableImageError
from kgrrg_sdk.findings.calls import heat_maps
from kgrrg_sdk.imaging.gate import PROJECTIONS, Inspection, Verdict, gate_distances, inspect_image, judge
from kgrrg_sdk.imaging.header import Header
from kgrrg_sdk.imaging.limits import MAX_STUDY_IMAGES
from kgrrg_sdk.imaging.preprocess import prepare
from kgrrg_sdk.imaging.reading import Source, peek, read_radiograph
from kgrrg_sdk.report import View
from kgrrg_sdk.scheduling.stopwatch import Stopwatch


@dataclass(frozen=True)
class Selection:
    """The chosen views, frontal first."""

    views: tuple[View, ...]
    frontal: Pixels
    features: ViewFeatures
    study_uid: str | None
    warnings: tuple[str, ...]
    gate_overridden: bool


@dataclass(frozen=True)
class _Image:
    name: str
    header: Header
    pixels: Pixels
    fingerprint: int
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class _Candidate:
    image: _Image
    verdict: Verdict
    row: int

    @property
    def preference(self) -> tuple[object, ...]:
        # A later image is usually the repeat of a poor one. Distance settles ties, whatever the file order.
        header = self.image.header
        fit = (not self.verdict.objection, not header.names_other_part, self.verdict.whole)
        return fit, not header.for_processing, not header.derived, header.acquired, -self.verdict.distance


def source_names(sources: Sequence[Source]) -> tuple[str, ...]:
    """A path as it was given; anything else by its place in the list."""
    return tuple(
        os.fspath(source) if isinstance(source, str | os.PathLike) else f"<image {number}>"
        for number, source in enumerate(sources, start=1)
    )


class ViewSelector:
    """Reads, gates and encodes images, and says why any was left out."""

    def __init__(self, backend: Backend, model: ModelDescription, prototypes: Floats) -> None:
        self._backend, self._model, self._prototypes = backend, model, prototypes

    def select(self, sources: Sequence[Source], force: bool, stopwatch: Stopwatch) -> Selection:
        """With `force`, the gate's objections become warnings."""
        if not 0 < len(sources) <= MAX_STUDY_IMAGES:
            raise StudyError(f"a study has 1 to {MAX_STUDY_IMAGES} images, and this one has {len(sources)}")
        names = source_names(sources)
        with stopwatch.stage("read"):
            images, faults = self._read(sources, names)
            study_uid = _check_one_study([image.header for image in images], names)
            images, warnings = _drop_duplicates(images)
        with stopwatch.stage("gate"):
            inspections = [inspect_image(image.pixels, self._backend.inspect) for image in images]
        with stopwatch.stage("vision"):
            features = self._backend.encode(np.stack([inspection.pixels for inspection in inspections]))

        candidates = []
        for row, distances in enumerate(gate_distances(features.embedding, self._prototypes)):
            image = images[row]
            verdict = judge(inspections[row], distances, self._model.max_gate_distance, image.header)
            if verdict.objection and not force:
                faults.append(UnsuitableImageError(f"{image.name}: {verdict.objection}"))
            else:
                candidates.append(_Candidate(image, verdict, row))
        chosen = _best_of_each_projection(candidates)
        if not chosen:
            raise _refusal(faults)
        overridden = [f"{c.image.name}: {c.verdict.objection}" for c in chosen if c.verdict.objection]
        if chosen[0].verdict.projection != "frontal":
            alone = f"{chosen[0].image.name}: a lateral view without a usable frontal one cannot be drafted"
            if not force:
                raise _refusal([StudyError(alone), *faults])
            overridden.append(alone)

        warnings += [f"{objection} (the gate was overridden)" for objection in overridden]
        warnings += [f"{fault}, so it was not used" for fault in faults]
        if study_uid:
            warnings += [
                f"{c.image.name}: names no study, so nothing shows that it is of this patient"
                for c in chosen
                if not c.image.header.study_uid
            ]
        for candidate in candidates:
            image, verdict = candidate.image, candidate.verdict
            if any(candidate is view for view in chosen):
                warnings += [f"{image.name}: {warning}" for warning in image.warnings + verdict.warnings]
            else:
                warnings.append(
                    f"{image.name}: another {verdict.projection} view was used instead of this one"
                )
        return Selection(
            tuple(self._view(c, inspections[c.row], features.maps[c.row]) for c in chosen),
            inspections[chosen[0].row].pixels,
            ViewFeatures(*(output[[c.row for c in chosen]] for output in features)),
            study_uid,
            tuple(warnings),
            bool(overridden),
        )

    def _view(self, chosen: _Candidate, inspection: Inspection, maps: Floats) -> View:
        return View(
            source=chosen.image.name,
            projection=chosen.verdict.projection,
            instance_uid=chosen.image.header.instance_uid,
            turns=inspection.turns,
            inverted=inspection.inverted,
            fingerprint=chosen.image.fingerprint,
            heat_maps=heat_maps(self._model.findings, maps),
        )

    def _read(self, sources: Sequence[Source], names: Sequence[str]) -> tuple[list[_Image], list[InputError]]:
        images, faults = [], []
        for source, name in zip(sources, names, strict=True):
            try:
                radiograph = read_radiograph(source)
                pixels = prepare(radiograph.pixels, self._model.image_size).pixels
                warnings = radiograph.warnings
                if min(radiograph.shape) < (size := self._model.image_size):
                    warnings += (f"the image has under {size} pixels a side, so findings may be lost",)
                images.append(_Image(name, radiograph.header, pixels, radiograph.fingerprint, warnings))
            except InputError as error:
                faults.append(type(error)(f"{name}: {error}"))
                if not _is_an_image(source):
                    raise faults[-1] from None
        if not images:
            raise _refusal(faults)
        return images, faults


def _is_an_image(source: Source) -> bool:
    """A study can spare one bad view, but a missing or foreign file means that the caller made a mistake."""
    try:
        peek(source)
    except InputError:
        return False
    return True


def _refusal(faults: Sequence[InputError]) -> InputError:
    return type(faults[0])("; ".join(map(str, faults)))


def _check_one_study(headers: Sequence[Header], names: Sequence[str]) -> str | None:
    def distinct(field: str) -> set[str]:
        return {value for header in headers if (value := getattr(header, field))}

    if any(len(distinct(f"patient_{part}")) > 1 for part in ("id", "name", "birth", "sex")):
        raise StudyError(f"{', '.join(names)}: the images name different patients")
    if len(study_uids := distinct("study_uid")) > 1:
        raise StudyError(f"{', '.join(names)}: the images belong to different studies (StudyInstanceUID)")
    return next(iter(study_uids), None)


def _drop_duplicates(images: list[_Image]) -> tuple[list[_Image], list[str]]:
    if len(images) == 1:
        return images, []
    kept: dict[object, _Image] = {}
    first_with_uid: dict[str, _Image] = {}
    warnings = []
    for image in images:
        header, pixels = image.header, hashlib.sha256(image.pixels.tobytes()).digest()
        # A wrongly tagged copy must not push out a good one.
        if (
            kept.setdefault((header.instance_uid, pixels, header.modality, header.body_part), image)
            is not image
        ):
            continue
        first = first_with_uid.setdefault(header.instance_uid, image) if header.instance_uid else image
        if not np.array_equal(first.pixels, image.pixels):
            warnings.append(f"{image.name}: has the SOPInstanceUID of {first.name}, but other pixels")
    return list(kept.values()), warnings


def _best_of_each_projection(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    groups = ([c for c in candidates if c.verdict.projection == kind] for kind in PROJECTIONS)
    return [max(group, key=lambda candidate: candidate.preference) for group in groups if group]
