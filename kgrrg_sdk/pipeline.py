"""The whole path of a draft, for a batch of studies. One study is a batch of one.

read ▶ check ▶ choose views ▶ assess, by the bundle or by a vendor ▶ write, by the decoder or in phrases ▶ Report
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kgrrg_sdk.assessment import Assessment
from kgrrg_sdk.bundle.contents import Bundle
from kgrrg_sdk.knowledge.base import KnowledgeBase
from kgrrg_sdk.knowledge.findings import FindingKnowledge
from kgrrg_sdk.perception.classifier import Assessor, Perceived, Reading, read_frontals
from kgrrg_sdk.perception.networks import Networks
from kgrrg_sdk.perception.vendor import Classifier, classify, with_views_checked
from kgrrg_sdk.perception.views import Selection, check_images, choose_views
from kgrrg_sdk.report import NO_MODEL, Draft, OperatingPoint, Report, Style
from kgrrg_sdk.runtime.interface import Backend
from kgrrg_sdk.runtime.stages import each, together
from kgrrg_sdk.runtime.stopwatch import Stopwatch
from kgrrg_sdk.schema import STANDARD
from kgrrg_sdk.settings import SiteChoices
from kgrrg_sdk.studies.images import Study, read_study
from kgrrg_sdk.template import Template
from kgrrg_sdk.version import __version__
from kgrrg_sdk.writing.corrections import corrected
from kgrrg_sdk.writing.phrases import technique_of
from kgrrg_sdk.writing.writers import Brief, DecoderWriter, PhraseWriter, Writer

_THUMBNAIL = 32  # Without a model, an image is prepared only to find its borders and its copies.


class Request(NamedTuple):
    """The arguments of one `Reporter.generate`. `given` is a vendor's findings, already checked."""

    study: Study
    beam: int | None
    force: bool
    style: Style = "plain"
    indication: str | None = None
    technique: str | None = None
    given: Assessment | None = None


@dataclass(frozen=True)
class Setup:
    """All that a site has chosen."""

    operating_point: OperatingPoint = "balanced"
    template: Template = field(default_factory=Template)
    choices: SiteChoices = field(default_factory=SiteChoices)
    classifier: Classifier | None = None
    classifier_name: str = ""


class Pipeline:
    """The work behind a `Reporter`. It holds nothing of a study between calls, so threads may share it."""

    def __init__(
        self,
        backend: Backend | None,
        bundle: Bundle | None,
        setup: Setup | None = None,
        speculate: bool = True,
        threads: int = 1,
    ) -> None:
        self._backend, self._bundle, self._threads = backend, bundle, threads
        self._setup = setup = setup or Setup()
        self._schema = setup.choices.applied_to(bundle.model.findings.schema if bundle else STANDARD)
        self._phrases = PhraseWriter(setup.template)
        if bundle:
            knowledge, _ = KnowledgeBase.of(bundle), bundle.prototypes  # so that any damage shows now
            of_findings = FindingKnowledge(knowledge, self._schema)
            self._assessor = Assessor(bundle.model.findings, self._schema, of_findings, setup.operating_point)
            self._decoder = DecoderWriter(bundle, knowledge, setup.template, speculate)

    def with_threads(self, threads: int) -> "Pipeline":
        """The same on a share of the cores."""
        share = copy.copy(self)
        share._backend, share._threads = self._backend and self._backend.with_threads(threads), threads
        return share

    def run(self, requests: Sequence[Request]) -> list[Report | Exception]:
        """For each request, its report or the error that stopped it."""
        stopwatch = Stopwatch()
        networks = self._networks(stopwatch)
        selections = self._select(requests, networks, stopwatch)
        is_ours = [bool(networks) and not (request.given or self._setup.classifier) for request in requests]
        results: dict[int, tuple[Perceived | Exception, Draft | Exception]] = {}
        for ours in set(is_ours):
            rows = [row for row in range(len(requests)) if is_ours[row] == ours]
            own = [selections[row] for row in rows], [requests[row] for row in rows]
            results |= zip(rows, self._draft(*own, networks if ours else None, stopwatch), strict=True)
        perceived, drafts = ([results[row][part] for row in range(len(requests))] for part in (0, 1))
        report = partial(self._report, stopwatch.milliseconds(max(1, len(requests))))
        return each(report, requests, selections, perceived, drafts)

    def readings(self, requests: Sequence[Request]) -> list[Reading | Exception]:
        """For each request, the reading of its best frontal, which indexing and calibration need."""
        networks = self._networks(Stopwatch())
        assert networks
        selections = self._select(requests, networks, networks.stopwatch)
        return each(
            lambda own: own[0], together("reading", partial(read_frontals, networks=networks), selections)
        )

    def _networks(self, stopwatch: Stopwatch) -> Networks | None:
        return Networks(self._bundle, self._backend, stopwatch) if self._bundle and self._backend else None

    def _select(
        self, requests: Sequence[Request], networks: Networks | None, stopwatch: Stopwatch
    ) -> list[Selection | Exception]:
        model = networks and networks.bundle.model
        size, least_side = (model.image_size, model.least_side) if model else (_THUMBNAIL, None)
        with stopwatch.stage("read"):
            studies = each(
                lambda request: read_study(request.study, size, least_side, self._threads), requests
            )
        with stopwatch.stage("gate"):
            candidates = together("the gate", partial(check_images, networks=networks), studies)
            return each(choose_views, studies, candidates, [request.force for request in requests])

    def _draft(
        self,
        selections: Sequence[Selection | Exception],
        requests: Sequence[Request],
        networks: Networks | None,
        stopwatch: Stopwatch,
    ) -> list[tuple[Perceived | Exception, Draft | Exception]]:
        """From the bundle's findings if there are `networks`, and else from a vendor's."""
        writer: Writer = self._decoder if networks else self._phrases
        if networks:
            with stopwatch.stage("retrieve"):
                readings = together("the classifier", partial(read_frontals, networks=networks), selections)
                perceived = each(self._assessor.assess, selections, readings)
            briefs = each(_brief, perceived, requests, selections, readings)
        else:
            with stopwatch.stage("vision"):
                perceived = each(self._from_vendor, selections, requests)
            briefs = each(lambda seen: Brief(seen.assessment), perceived)
        drafts = together(
            "writing", partial(writer.write, backend=self._backend, stopwatch=stopwatch), briefs
        )
        return list(zip(perceived, drafts, strict=True))

    def _from_vendor(self, selection: Selection, request: Request) -> Perceived:
        views, setup = selection.best + selection.further, self._setup
        if request.given:
            assessment = with_views_checked(request.given, len(views))
        else:
            assert setup.classifier
            assessment = classify(setup.classifier, views, self._schema, setup.classifier_name)
        schema = setup.choices.applied_to(assessment.schema, self._schema)
        assessment = replace(assessment, schema=schema, notices=selection.notices_with(views))
        return Perceived(assessment, tuple(view.as_view() for view in views))

    def _report(
        self, timings: dict[str, float], request: Request, selection: Selection, seen: Perceived, draft: Draft
    ) -> Report:
        bundle, template, headers = (
            self._bundle,
            self._setup.template,
            [own.image.header for own in selection.best],
        )
        indication = next(filter(None, (header.indication for header in headers)), None)
        views = [h.view_position if h.tagged_view == "frontal" else h.tagged_view for h in headers]
        return Report(
            draft=draft,
            sources=selection.study.sources,
            views=seen.views,
            study_uid=selection.study.study_uid,
            indication=(indication if request.indication is None else request.indication) or None,
            technique=(technique_of(views, template) if request.technique is None else request.technique)
            or None,
            operating_point=self._setup.operating_point,
            model=bundle.model.name if bundle else NO_MODEL,
            bundle_hash=bundle.stored.hash if bundle else "",
            sdk_version=__version__,
            licence=bundle.model.licence if bundle else "",
            device=self._backend.device if self._backend else "cpu",
            timings_ms=dict(timings),
            template=template,
            corrector=corrected,
        )


def _brief(seen: Perceived, request: Request, selection: Selection, readings: Sequence[Reading]) -> Brief:
    tokens = np.stack([view.checked.features["visual_tokens"] for view in selection.best])
    return Brief(seen.assessment, request.style, request.beam, (readings[0].query, tokens))
