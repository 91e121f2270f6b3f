"""The whole path of a draft, for a batch of studies on one backend. One study is a batch of one.

read ▶ gate ▶ encode ▶ choose views ▶ look closely ▶ survey ▶ call and place ▶ retrieve ▶ decode ▶ write ▶ Report
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from kgrrg_sdk.arrays import Floats
from kgrrg_sdk.backends.interface import Backend, FusionInput, ViewFeatures
from kgrrg_sdk.bundle import SPECULATION_FILE, Bundle
from kgrrg_sdk.coded import DOUBTS
from kgrrg_sdk.decoding.decoder import ReportDecoder
from kgrrg_sdk.decoding.speculation import NgramTable
from kgrrg_sdk.description import OperatingPoint, Style
from kgrrg_sdk.errors import InputError
from kgrrg_sdk.findings.calls import decide, heat_maps, looks_enlarged, not_ruled_out, study_probabilities
from kgrrg_sdk.findings.film import Film, read_survey
from kgrrg_sdk.findings.places import peaks_of, with_places
from kgrrg_sdk.findings.schema import HEART, Schema
from kgrrg_sdk.imaging.gate import MIRRORED, Inspection, gate_distances, inspect_images
from kgrrg_sdk.imaging.second_look import second_look
from kgrrg_sdk.knowledge.evidence import retrieve
from kgrrg_sdk.knowledge.findings import FindingKnowledge
from kgrrg_sdk.report import Drafted, Evidence, Finding, Report
from kgrrg_sdk.scheduling.stopwatch import Stopwatch
from kgrrg_sdk.studies.images import Study, StudyImages, read_study
from kgrrg_sdk.studies.views import Selection, choose_views
from kgrrg_sdk.version import __version__
from kgrrg_sdk.writing.plan import Plan, plan_of, states_of
from kgrrg_sdk.writing.template import Template
from kgrrg_sdk.writing.writer import Writer, Written, technique_of


class Request(NamedTuple):
    """The arguments of one `Reporter.generate`."""

    study: Study
    beam: int
    force: bool
    style: Style = "plain"
    indication: str | None = None
    technique: str | None = None


class Reading(NamedTuple):
    """What the model makes of a study, before any word is written."""

    query: Floats  # what its neighbours are retrieved by
    probabilities: Floats  # the model's own, which the index has not corrected
    places: Floats  # [labels, 2]
    frontal: Floats


@dataclass
class _Job:
    """A study on its way. Each stage fills the next fields, or sets `error`."""

    request: Request
    error: Exception | None = None
    read: StudyImages = field(init=False)
    inspections: list[Inspection] = field(init=False)
    features: ViewFeatures = field(init=False)
    distances: Floats = field(init=False)
    selection: Selection = field(init=False)
    probabilities: Floats = field(init=False)
    places: Floats = field(init=False)
    findings: tuple[Finding, ...] = field(init=False)
    plan: Plan = field(init=False)
    film: Film = field(default_factory=Film)
    query: Floats = field(init=False)
    fusion_input: FusionInput = field(init=False)
    evidence: Evidence = field(init=False)
    written: Written = field(init=False)


class Pipeline:
    """The work behind a `Reporter`. It holds nothing of a study between calls, so threads may share it."""

    def __init__(
        self,
        backend: Backend,
        bundle: Bundle,
        operating_point: OperatingPoint = "balanced",
        speculate: bool = True,
        schema: Schema | None = None,
        template: Template | None = None,
        threads: int = 1,
    ) -> None:
        self._threads = threads
        self._backend, self._operating_point = backend, operating_point
        self._model, self._bundle_hash = bundle.model, bundle.stored.hash
        self._prototypes, self._knowledge = bundle.prototypes, bundle.knowledge
        self._close_up_shares = np.array(bundle.manifest.close_up_shares, np.float32)
        table = NgramTable.from_arrays(bundle.stored.arrays(SPECULATION_FILE)) if speculate else None
        self._decoder = ReportDecoder(bundle.model, table)
        self._schema = schema or bundle.model.findings.schema
        self._of_findings = FindingKnowledge(self._knowledge, self._schema)
        self._writer = Writer(
            self._model, self._schema, template or Template(), self._knowledge.usual_sentences
        )

    def with_threads(self, threads: int) -> "Pipeline":
        """The same on a share of the cores."""
        share = copy.copy(self)
        share._backend, share._threads = self._backend.with_threads(threads), threads
        return share

    def run(self, requests: Sequence[Request]) -> list[Report | Exception]:
        """For each request, its report or the error that stopped it. No study's fault reaches another."""
        stopwatch = Stopwatch()
        jobs = self._look(requests, stopwatch)
        with stopwatch.stage("vision"):
            _together(self._survey, jobs)
        with stopwatch.stage("retrieve"):
            _each(self._call, jobs)
            _each(self._place, jobs)
            _each(self._retrieve, jobs)
        _together(lambda batch: self._decode(batch, stopwatch), jobs)
        timings = stopwatch.milliseconds(max(1, len(jobs)))
        return [job.error or self._report(job, dict(timings)) for job in jobs]

    def readings(self, requests: Sequence[Request]) -> list[Reading | Exception]:
        """For each request, what indexing and calibration need."""
        return [
            job.error or Reading(job.query, job.probabilities, job.places, job.selection.frontal)
            for job in self._look(requests, Stopwatch())
        ]

    def _look(self, requests: Sequence[Request], stopwatch: Stopwatch) -> list[_Job]:
        """Every stage that a study's `Reading` needs."""
        jobs = [_Job(request) for request in requests]
        with stopwatch.stage("read"):
            _each(self._read, jobs)
        with stopwatch.stage("gate"):
            _together(self._inspect, jobs)
        with stopwatch.stage("vision"):
            _together(self._encode, jobs)
        with stopwatch.stage("gate"):
            _each(self._look_again, jobs)
            _each(self._choose_views, jobs)
        with stopwatch.stage("vision"):
            _together(self._look_closely, jobs)
        with stopwatch.stage("retrieve"):
            _each(self._classify, jobs)
            _together(self._make_queries, jobs)
        return jobs

    def _read(self, job: _Job) -> None:
        job.read = read_study(
            job.request.study, self._model.image_size, self._model.least_side, self._threads
        )

    def _inspect(self, jobs: Sequence[_Job]) -> None:
        images = np.stack([image.pixels for job in jobs for image in job.read.images])
        inspections = inspect_images(images, self._backend.inspect)
        for job, own in zip(jobs, _image_rows(jobs), strict=True):
            job.inspections = inspections[own]

    def _encode(self, jobs: Sequence[_Job]) -> None:
        features = self._backend.encode(np.stack([seen.pixels for job in jobs for seen in job.inspections]))
        for job, own in zip(jobs, _image_rows(jobs), strict=True):
            job.features = ViewFeatures(*(output[own] for output in features))

    def _look_again(self, job: _Job) -> None:
        """Put a part of an image in its place, where a border or a long film misled the gate."""
        images, job.distances = (
            list(job.read.images),
            gate_distances(job.features.embedding, self._prototypes),
        )
        for row, (image, first) in enumerate(zip(images, job.inspections, strict=True)):
            if look := second_look(
                image.displayed, first, job.distances[row], self._backend, self._model, self._prototypes
            ):
                images[row] = image.cropped(look.prepared, look.warnings)
                job.inspections[row], job.distances[row] = look.inspection, look.distances
                for old, new in zip(job.features, look.features, strict=True):
                    old[row] = new[0]
        job.read = replace(job.read, images=tuple(images))

    def _choose_views(self, job: _Job) -> None:
        job.selection = choose_views(
            job.read, job.inspections, job.features, job.distances, self._model, job.request.force
        )

    def _look_closely(self, jobs: Sequence[_Job]) -> None:
        """Mix the close-up's reading into the overview's, for the first view alone."""
        if self._close_up_shares.size:
            close = self._backend.look_closely(np.stack([job.selection.frontal for job in jobs]))
            for job, logits, maps in zip(jobs, *close, strict=True):
                own = job.selection.features
                own.logits[0] += self._close_up_shares * (logits - own.logits[0])
                own.maps[0] += self._close_up_shares * (maps - own.maps[0])

    def _classify(self, job: _Job) -> None:
        job.probabilities = study_probabilities(self._model.findings, job.selection.features.logits)
        job.places = peaks_of(job.selection.features.maps[0])

    def _make_queries(self, jobs: Sequence[_Job]) -> None:
        """Neighbours are retrieved by the findings' probabilities, unless the model has a retriever."""
        queries = [job.probabilities for job in jobs]
        if self._model.retrieval.retriever:
            queries = list(self._backend.query(np.stack([job.selection.frontal for job in jobs])))
        for job, query in zip(jobs, queries, strict=True):
            job.query = query

    def _survey(self, jobs: Sequence[_Job]) -> None:
        """The surveyor knows frontal chests alone, so what was forced past the gate is not shown to it."""
        head, chests = self._model.survey, [job for job in jobs if _is_frontal_chest(job.selection)]
        if head and chests:
            surveys = self._backend.survey(np.stack([job.selection.frontal for job in chests]))
            for job, organs, traits in zip(chests, *surveys, strict=True):
                chosen = job.selection
                job.film = read_survey(
                    head,
                    organs,
                    traits,
                    chosen.images[0].header,
                    chosen.views[0].geometry,
                    chosen.verdict.warnings,
                )

    def _call(self, job: _Job) -> None:
        """The index may add a finding, but only the model's own figure was shown safe for ruling one out."""
        head, chosen = self._model.findings, job.selection
        findings = decide(
            head, self._of_findings.refined(job.probabilities, job.places), self._operating_point
        )
        warnings = (*chosen.images[0].warnings, *chosen.verdict.warnings, *job.film.warnings)
        is_doubted = chosen.gate_overridden or any(warning.code in DOUBTS for warning in warnings)
        is_enlarged = looks_enlarged(job.film.measurements)
        left_open = [
            label.name
            for label, p in zip(head.labels, job.probabilities.tolist(), strict=True)
            if is_doubted or round(p, 4) >= (label.rule_out or 0) or (is_enlarged and label.section == HEART)
        ]
        job.findings = not_ruled_out(findings, left_open)

    def _place(self, job: _Job) -> None:
        chosen = job.selection
        sides_known = (
            job.film.sides_known and _is_frontal_chest(chosen) and MIRRORED not in chosen.verdict.warnings
        )
        job.findings = with_places(
            job.findings,
            self._model.findings,
            chosen.features.maps[0],
            chosen.views[0].geometry,
            job.film.lungs,
            sides_known,
        )

    def _retrieve(self, job: _Job) -> None:
        job.findings = self._of_findings.with_evidence(job.findings, job.probabilities, job.places)
        job.plan = plan_of(job.findings, self._schema)
        job.fusion_input, job.evidence = retrieve(
            self._knowledge, self._model.retrieval, job.query, job.selection.features.tokens, job.findings
        )
        if self._follows_plan(job):
            job.fusion_input = job.fusion_input._replace(findings=states_of(job.plan, self._schema))

    def _follows_plan(self, job: _Job) -> bool:
        """A decoder that has not learnt the plain style writes freely, and what fits the plan is kept."""
        return job.request.style == "plain" and self._model.learnt_plain_style

    def _decode(self, jobs: Sequence[_Job], stopwatch: Stopwatch) -> None:
        studies, beams = [job.fusion_input for job in jobs], [job.request.beam for job in jobs]
        plans = [job.plan if self._follows_plan(job) else None for job in jobs]
        for job, best in zip(
            jobs, self._decoder.decode(self._backend, studies, beams, stopwatch, plans), strict=True
        ):
            job.written = self._writer.write(
                job.request.style, job.plan, best, job.findings, job.film.measurements
            )

    def _report(self, job: _Job, timings: dict[str, float]) -> Report:
        request, chosen, (prose, impression, of_text) = job.request, job.selection, job.written
        text, headers = " ".join(s.text for s in prose.sentences), [image.header for image in chosen.images]
        of_film = (warning.about(chosen.views[0].source) for warning in job.film.warnings)
        indication = next(filter(None, (header.indication for header in headers)), None)
        return Report(
            text=text,
            sentences=prose.sentences,
            findings=job.findings,
            operating_point=self._operating_point,
            evidence=job.evidence,
            warnings=(),
            sources=job.read.sources,
            views=tuple(
                replace(view, heat_maps=heat_maps(self._model.findings, maps))
                for view, maps in zip(chosen.views, chosen.features.maps, strict=True)
            ),
            study_uid=job.read.study_uid,
            gate_overridden=job.selection.gate_overridden,
            model=self._model.name,
            bundle_hash=self._bundle_hash,
            sdk_version=__version__,
            licence=self._model.licence,
            device=self._backend.device,
            timings_ms=timings,
            schema=self._schema,
            measurements=job.film.measurements,
            style=request.style,
            impression=impression,
            sections=prose.sections,
            indication=(indication if request.indication is None else request.indication) or None,
            technique=(technique_of(headers) if request.technique is None else request.technique) or None,
            headings=self._writer.template.headings,
            drafted=Drafted(text, impression),
        ).warned(*chosen.warnings, *of_film, *of_text)


def _is_frontal_chest(selection: Selection) -> bool:
    return selection.verdict.projection == "frontal" and not selection.verdict.objection


def _each(stage: Callable[[_Job], None], jobs: Sequence[_Job]) -> None:
    """Run a stage on each study that is still going."""
    for job in jobs:
        try:
            if not job.error:
                stage(job)
        except InputError as error:
            job.error = type(error)(*error.args)  # without the traceback, whose frames hold whole images
        except Exception as error:
            job.error = error


def _together(stage: Callable[[Sequence[_Job]], None], jobs: Sequence[_Job]) -> None:
    """Run a stage on all those studies at once. If that fails, each is tried alone."""
    live = [job for job in jobs if not job.error]
    if len(live) > 1:
        with suppress(Exception):
            stage(live)
            return
    _each(lambda job: stage([job]), live)


def _image_rows(jobs: Sequence[_Job]) -> list[slice]:
    """Where each study's images lie in the batch."""
    return [slice(*ends) for ends in pairwise(accumulate((len(job.read.images) for job in jobs), initial=0))]
