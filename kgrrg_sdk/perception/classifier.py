"""The bundle's own reading of a study's views, and the assessment that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.assessment import Assessment, Finding, looks_enlarged
from kgrrg_sdk.bundle.description import FindingHead
from kgrrg_sdk.bundle.manifest import HIGH_RES_GRAPH, RETRIEVER_GRAPH, SEGMENTER_GRAPH
from kgrrg_sdk.knowledge.findings import FindingKnowledge
from kgrrg_sdk.notice import DOUBTS, Notice
from kgrrg_sdk.perception.calls import HeatMaps, decide, study_probabilities, with_measured_heart
from kgrrg_sdk.perception.film import Film, read_film
from kgrrg_sdk.perception.gate import MIRRORED
from kgrrg_sdk.perception.localisation import peaks_of, with_places
from kgrrg_sdk.perception.networks import Networks
from kgrrg_sdk.perception.views import Candidate, Selection
from kgrrg_sdk.report import OperatingPoint, View
from kgrrg_sdk.schema import HEART, NO_FINDING, Schema


@dataclass(frozen=True)
class Reading:
    """What the networks make of one frontal, together with the study's lateral."""

    frontal: Candidate
    probabilities: Floats  # the model's own, which the index has not corrected
    maps: Floats  # [cells, labels]
    places: Floats  # [labels, 2]
    query: Floats  # what neighbours are retrieved by
    film: Film

    @property
    def is_doubted(self) -> bool:
        """Whether the film is too poor, or too unlike those learnt, to rule a finding out."""
        return any(warning.code in DOUBTS for warning in (*self.frontal.warnings, *self.film.warnings))


@dataclass(frozen=True)
class Perceived:
    """An assessment, and the views that its regions refer to."""

    assessment: Assessment
    views: tuple[View, ...]


def read_frontals(selections: Sequence[Selection], networks: Networks) -> list[list[Reading]]:
    """For each study, the reading of its best frontal and then of each further one."""
    model, shares = networks.bundle.model, np.array(networks.bundle.manifest.high_res_shares, np.float32)
    frontals = [own for chosen in selections for own in (chosen.best[0], *chosen.further)]
    chests = [own for own in frontals if own.is_frontal_chest]
    wanted = {HIGH_RES_GRAPH: frontals, SEGMENTER_GRAPH: chests, RETRIEVER_GRAPH: frontals}
    ran = networks.run_all({name: [own.checked.frame for own in chosen] for name, chosen in wanted.items()})
    high_res, segmented, retrieved = (dict(zip(wanted[name], ran[name], strict=True)) for name in wanted)

    def reading(frontal: Candidate, laterals: Sequence[Candidate]) -> Reading:
        coarse, fine, film = frontal.checked.features, high_res[frontal], Film()
        logits, maps = (
            coarse[k] + shares * (fine[k] - coarse[k]) if fine else coarse[k] for k in ("logits", "maps")
        )
        views = np.stack([logits, *(own.checked.features["logits"] for own in laterals)])
        probabilities = study_probabilities(model.findings, views)
        if model.segmenter and (outputs := segmented.get(frontal)):
            known = frontal.image.header, frontal.checked.frame.geometry, frontal.verdict.warnings
            film = read_film(model.segmenter, outputs["organs"], outputs["traits"], *known)
        query = retrieved[frontal].get("probabilities", probabilities)
        return Reading(frontal, probabilities, maps, peaks_of(maps), query, film)

    return [[reading(own, s.best[1:]) for own in (s.best[0], *s.further)] for s in selections]


@dataclass(frozen=True)
class Assessor:
    """Makes calls from readings. `schema` is the head's, with the site's choices."""

    head: FindingHead
    schema: Schema
    knowledge: FindingKnowledge
    operating_point: OperatingPoint

    def assess(self, selection: Selection, readings: Sequence[Reading]) -> Perceived:
        """The best frontal's calls. Nothing is denied that a further one shows or leaves open."""
        first, *further = readings
        is_doubted = selection.is_forced or first.is_doubted
        findings = {finding.name: finding for finding in self._findings(first, is_doubted)}
        shown = dict(zip(selection.best, [first, None], strict=False))
        differences = []
        for reading in further:
            own = [f for f in self._findings(reading, False) if f.name != NO_FINDING]
            # A poor film that was repeated invents findings, so only what cannot wait is stated from it.
            trusted = [f for f in own if self.schema[f.name].critical or is_doubted or not reading.is_doubted]
            if more := [f for f in trusted if _weight(f) > max(_weight(findings[f.name]), _OPEN)]:
                named = ", ".join(self.schema[f.name].words for f in more)
                verb = "shows" if all(f.present for f in more) else "shows, or may show,"
                told = f"this frontal view {verb} {named}, more than does {first.frontal.image.name}"
                differences.append(Notice("frontals_differ", told).about(reading.frontal.image.name))
                findings |= {
                    f.name: replace(f, regions=tuple(replace(r, view=len(shown)) for r in f.regions))
                    for f in more
                }
                shown[reading.frontal] = reading
            findings |= {f.name: _reconciled(findings[f.name], f) for f in own}
        of_films = (
            w.about(own.image.name) for own, read in shown.items() if read for w in read.film.warnings
        )
        notices = (*differences, *selection.notices_with(list(shown)), *of_films)
        views = tuple(
            replace(
                own.as_view(),
                heat_maps=HeatMaps(self.head, read.maps if read else own.checked.features["maps"]),
            )
            for own, read in shown.items()
        )
        return Perceived(
            Assessment(tuple(findings.values()), self.schema, None, first.film.measurements, notices), views
        )

    def _findings(self, reading: Reading, is_doubted: bool) -> tuple[Finding, ...]:
        """The index may add a finding, but only the model's own figure was shown safe for ruling one out."""
        frontal, film, own = reading.frontal, reading.film, reading.probabilities
        is_enlarged = looks_enlarged(film.measurements)
        calls = partial(
            decide, self.head, operating_point=self.operating_point, schema=self.schema, is_ap=film.is_ap
        )
        left_open = {f.name for f in self.schema if is_doubted or (is_enlarged and f.section == HEART)}
        if (refined := self.knowledge.refined(own, reading.places)) is not own:
            left_open |= {name for name, call in calls(own).calls.items() if call != "absent"}
        findings = [
            with_measured_heart(f, film.measurements) for f in calls(refined, left_open=left_open).findings
        ]
        sides_known = film.sides_known and frontal.is_frontal_chest and MIRRORED not in frontal.warnings
        geometry = frontal.checked.frame.geometry
        placed = with_places(findings, self.head, reading.maps, geometry, film.lungs, sides_known)
        return self.knowledge.with_evidence(placed, own, reading.places)


_OPEN = (1, False)


def _weight(finding: Finding) -> tuple[int, bool]:
    """How much a draft would claim of it."""
    return (
        (2, not finding.hedged) if finding.present else (int(finding.call == "indeterminate"), finding.hedged)
    )


def _reconciled(finding: Finding, other: Finding) -> Finding:
    """Without the denial, or the side, that another frontal puts in doubt."""
    if finding.call == "absent" and other.call != "absent":
        return replace(finding, call="indeterminate")
    return (
        replace(finding, side=None)
        if other.side and finding.side not in (other.side, "bilateral")
        else finding
    )
