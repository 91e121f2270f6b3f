"""The whole path of a draft, for a batch of studies on one backend. One study is a batch of one.

read ▶ gate ▶ encode ▶ choose views ▶ classify ▶ survey ▶ place ▶ retrieve ▶ decode ▶ Report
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
from kgrrg_sdk.decoding.decoder import ReportDecoder
from kgrrg_sdk.decoding.review import marked_sentences, text_warnings, with_every_finding
from kgrrg_sdk.decoding.search import Hypothesis
from kgrrg_sdk.decoding.speculation import NgramTable
from kgrrg_sdk.description import OperatingPoint
from kgrrg_sdk.errors import InputError
from kgrrg_sdk.findings.calls import decide, study_probabilities
from kgrrg_sdk.findings.film import Film, read_survey
from kgrrg_sdk.findings.places import with_places
from kgrrg_sdk.imaging.gate import MIRRORED, Inspection, inspect_images
from kgrrg_sdk.imaging.second_look import second_look
from kgrrg_sdk.knowledge.evidence import retrieve
from kgrrg_sdk.report import Evidence, Finding, Report
from kgrrg_sdk.scheduling.stopwatch import Stopwatch
from kgrrg_sdk.studies.images import Study, StudyImages, read_study
from kgrrg_sdk.studies.views import Selection, choose_views
from kgrrg_sdk.version import __version__


class Request(NamedTuple):
    """The arguments of one `Reporter.generate`."""

    study: Study
    beam: int
    force: bool


@dataclass
class _Job:
    """A study on its way. Each stage fills the next fields, or sets `error`."""

    request: Request
    error: Exception | None = None
    read: StudyImages = field(init=False)
    inspections: list[Inspection] = field(init=False)
    features: ViewFeatures = field(init=False)
    selection: Selection = field(init=False)
    probabilities: Floats = field(init=False)
    findings: tuple[Finding, ...] = field(init=False)
    film: Film = field(default_factory=Film)
    query: Floats = field(init=False)
    fusion_input: FusionInput = field(init=False)
    evidence: Evidence = field(init=False)
    best: Hypothesis = field(init=False)


class Pipeline:
    """The work behind a `Reporter`. It holds nothing of a study between calls, so threads may share it."""

    def __init__(
        self,
        backend: Backend,
        bundle: Bundle,
        operating_point: OperatingPoint = "balanced",
        speculate: bool = True,
    ) -> None:
        self._backend, self._operating_point = backend, operating_point
        self._model, self._bundle_hash = bundle.model, bundle.stored.hash
        self._prototypes, self._knowledge = bundle.prototypes, bundle.knowledge
        table = NgramTable.from_arrays(bundle.stored.arrays(SPECULATION_FILE)) if speculate else None
        self._decoder = ReportDecoder(bundle.model, table)

    def with_threads(self, threads: int) -> "Pipeline":
        """The same on a share of the cores."""
        share = copy.copy(self)
        share._backend = self._backend.with_threads(threads)
        return share

    def run(self, requests: Sequence[Request]) -> list[Report | Exception]:
        """For each request, its report or the error that stopped it. No study's fault reaches another."""
        stopwatch = Stopwatch()
        jobs = self._look(requests, stopwatch)
        with stopwatch.stage("vision"):
            _together(self._survey, jobs)
            _each(self._place, jobs)
        with stopwatch.stage("retrieve"):
            _each(self._retrieve, jobs)
        _together(lambda batch: self._decode(batch, stopwatch), jobs)
        timings = stopwatch.milliseconds(max(1, len(jobs)))
        return [job.error or self._report(job, dict(timings)) for job in jobs]

    def queries(self, requests: Sequence[Request]) -> list[Floats | Exception]:
        """For each request, what its neighbours would be retrieved by. Indexing stores that."""
        return [job.error or job.query for job in self._look(requests, Stopwatch())]

    def _look(self, requests: Sequence[Request], stopwatch: Stopwatch) -> list[_Job]:
        """Every stage that a study's query needs."""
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
        with stopwatch.stage("retrieve"):
            _each(self._classify, jobs)
            _together(self._make_queries, jobs)
        return jobs

    def _read(self, job: _Job) -> None:
        job.read = read_study(job.request.study, self._model.image_size, self._model.least_side)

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
        images, embeddings = list(job.read.images), job.features.embedding
        for row, (image, first) in enumerate(zip(images, job.inspections, strict=True)):
            if look := second_look(
                image.displayed, first, embeddings[row], self._backend, self._model, self._prototypes
            ):
                images[row], job.inspections[row] = (
                    image.cropped(look.prepared, look.warnings),
                    look.inspection,
                )
                for old, new in zip(job.features, look.features, strict=True):
                    old[row] = new[0]
        job.read = replace(job.read, images=tuple(images))

    def _choose_views(self, job: _Job) -> None:
        job.selection = choose_views(
            job.read, job.inspections, job.features, self._model, self._prototypes, job.request.force
        )

    def _classify(self, job: _Job) -> None:
        job.probabilities = study_probabilities(self._model.findings, job.selection.features.logits)
        job.findings = decide(self._model.findings, job.probabilities, self._operating_point)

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
                    head, organs, traits, chosen.header, chosen.views[0].geometry, chosen.verdict.warnings
                )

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
        job.fusion_input, job.evidence = retrieve(
            self._knowledge, self._model.retrieval, job.query, job.selection.features.tokens, job.findings
        )

    def _decode(self, jobs: Sequence[_Job], stopwatch: Stopwatch) -> None:
        studies, beams = [job.fusion_input for job in jobs], [job.request.beam for job in jobs]
        for job, best in zip(
            jobs, self._decoder.decode(self._backend, studies, beams, stopwatch), strict=True
        ):
            job.best = with_every_finding(best, job.findings, self._model)

    def _report(self, job: _Job, timings: dict[str, float]) -> Report:
        head = self._model.findings
        sentences = marked_sentences(job.best, head)
        of_film = tuple(f"{job.selection.views[0].source}: {warning}" for warning in job.film.warnings)
        return Report(
            text=" ".join(sentence.text for sentence in sentences),
            sentences=sentences,
            findings=job.findings,
            operating_point=self._operating_point,
            evidence=job.evidence,
            warnings=job.selection.warnings + of_film + text_warnings(job.best, job.findings, head),
            sources=job.read.sources,
            views=job.selection.views,
            study_uid=job.read.study_uid,
            gate_overridden=job.selection.gate_overridden,
            model=self._model.name,
            bundle_hash=self._bundle_hash,
            sdk_version=__version__,
            licence=self._model.licence,
            device=self._backend.device,
            timings_ms=timings,
            schema=head.schema,
            measurements=job.film.measurements,
        )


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
