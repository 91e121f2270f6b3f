"""From the images of one study to the one or two views that the model drafts from."""

from collections.abc import Sequence
from dataclasses import dataclass

from kgrrg_sdk.arrays import Floats, Pixels
from kgrrg_sdk.backends.interface import ViewFeatures
from kgrrg_sdk.coded import Coded
from kgrrg_sdk.description import ModelDescription
from kgrrg_sdk.errors import StudyError, UnsuitableImageError
from kgrrg_sdk.imaging.gate import PROJECTIONS, Inspection, Verdict, judge
from kgrrg_sdk.report import View
from kgrrg_sdk.studies.images import Image, StudyImages, refusal


@dataclass(frozen=True)
class Selection:
    """The chosen views, frontal first, as yet without their heat maps."""

    views: tuple[View, ...]
    frontal: Pixels
    features: ViewFeatures
    warnings: tuple[Coded, ...]
    gate_overridden: bool
    images: tuple[Image, ...]  # of the views
    verdict: Verdict  # of the first view


@dataclass(frozen=True)
class _Candidate:
    image: Image
    inspection: Inspection
    verdict: Verdict
    row: int

    @property
    def preference(self) -> tuple[object, ...]:
        # A later image is usually the repeat of a poor one. Distance settles ties, whatever the file order.
        header = self.image.header
        fit = (
            not self.verdict.objection,
            not header.names_other_part,
            self.verdict.whole,
            not self.image.is_small,
        )
        return fit, not header.for_processing, not header.derived, header.acquired, -self.verdict.distance


def choose_views(
    study: StudyImages,
    inspections: Sequence[Inspection],
    features: ViewFeatures,
    distances: Floats,
    model: ModelDescription,
    force: bool,
) -> Selection:
    """The best frontal and lateral that pass the gate, with a warning for each image that is left out.

    With `force`, the gate's objections become warnings.
    """
    faults, candidates = list(study.faults), []
    for row, image in enumerate(study.images):
        verdict = judge(inspections[row], distances[row], model.gate_limits, image.header)
        if verdict.objection and not force:
            faults.append(UnsuitableImageError(verdict.objection.about(image.name)))
        else:
            candidates.append(_Candidate(image, inspections[row], verdict, row))
    chosen = _best_of_each_projection(candidates)
    if not chosen:
        raise refusal(faults)
    overridden = [c.verdict.objection.about(c.image.name) for c in chosen if c.verdict.objection]
    if chosen[0].verdict.projection != "frontal":
        alone = Coded(
            "no_frontal_view",
            f"{chosen[0].image.name}: a lateral view without a usable frontal one cannot be drafted",
        )
        if not force:
            raise refusal([StudyError(alone), *faults])
        overridden.append(alone)

    warnings = [
        *study.warnings,
        *(Coded("gate_overridden", f"{objection} (the gate was overridden)") for objection in overridden),
    ]
    warnings += [Coded("image_not_used", f"{fault}, so it was not used") for fault in faults]
    if study.study_uid:
        warnings += [
            Coded(
                "patient_unconfirmed",
                f"{c.image.name}: names no study, so nothing shows that it is of this patient",
            )
            for c in chosen
            if not c.image.header.study_uid
        ]
    for candidate in candidates:
        image, verdict = candidate.image, candidate.verdict
        if any(candidate is view for view in chosen):
            warnings += [warning.about(image.name) for warning in image.warnings + verdict.warnings]
        else:
            warnings.append(
                Coded(
                    "image_not_used",
                    f"{image.name}: another {verdict.projection} view was used instead of this one",
                )
            )
    return Selection(
        tuple(map(_view, chosen)),
        chosen[0].inspection.pixels,
        ViewFeatures(*(output[[c.row for c in chosen]] for output in features)),
        tuple(warnings),
        bool(overridden),
        tuple(c.image for c in chosen),
        chosen[0].verdict,
    )


def _view(chosen: _Candidate) -> View:
    return View(
        source=chosen.image.name,
        projection=chosen.verdict.projection,
        instance_uid=chosen.image.header.instance_uid,
        turns=chosen.inspection.turns,
        inverted=chosen.inspection.inverted,
        fingerprint=chosen.image.fingerprint,
        heat_maps={},
        geometry=chosen.image.geometry.turned(chosen.inspection.turns),
        distance=round(chosen.verdict.distance, 4),
    )


def _best_of_each_projection(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    groups = ([c for c in candidates if c.verdict.projection == kind] for kind in PROJECTIONS)
    # Of two copies of one picture the later wins, since it may be a resend with a corrected name.
    return [max(reversed(group), key=lambda candidate: candidate.preference) for group in groups if group]
