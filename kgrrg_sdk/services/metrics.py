"""What the services tell Prometheus. No label says which study or patient it came from."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    generate_latest,
)

from kgrrg_sdk.assessment import Priority
from kgrrg_sdk.notice import ReasonCode, WarningCode
from kgrrg_sdk.report import Outcome, Report, WordedBy
from kgrrg_sdk.reporter import Reporter
from kgrrg_sdk.schema import NO_FINDING
from kgrrg_sdk.services.deliveries.outbox import Backlog
from kgrrg_sdk.version import __version__

_PROBABILITIES = 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9
_DISTANCES = 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0


class Metrics:
    """In a registry of their own, so that a host's stay apart. `counts` and `backlogs` are a node's."""

    def __init__(
        self,
        reporter: Reporter,
        counts: Callable[[], Mapping[str, int]] = dict,
        backlogs: Callable[[], Mapping[str, Backlog]] = dict,
    ) -> None:
        self._registry, self._counts, self._backlogs = CollectorRegistry(), counts, backlogs
        self._limit = reporter.description.max_gate_distance if reporter.description else 1
        self._names = reporter.schema.names
        counter, gauge = partial(Counter, registry=self._registry), partial(Gauge, registry=self._registry)
        histogram = partial(Histogram, registry=self._registry)
        self.turned_away = counter("kgrrg_turned_away", "Requests not drafted", ["code"])
        self.in_hand = gauge("kgrrg_requests_in_hand", "Uploading, waiting or being drafted")
        self._studies = counter("kgrrg_studies", "Studies posted or stored, by result", ["status"])
        self._seconds = histogram(
            "kgrrg_draft_seconds", "From a whole upload, or a quiet study, to its result"
        )
        self._refusals = counter("kgrrg_refusals", "Studies without a draft", ["code"])
        self._warnings = counter("kgrrg_warnings", "Drafts with a warning", ["code"])
        self._priorities = counter("kgrrg_priorities", "Drafts", ["priority"])
        self._wordings = counter("kgrrg_worded", "Drafts, by what worded them; `fallback` is a fault", ["by"])
        self._calls = counter("kgrrg_findings", "Drafts, by their call of each finding", ["finding", "call"])
        self._corrections = counter(
            "kgrrg_corrections", "Findings that a reader changed", ["finding", "direction"]
        )
        self._probabilities = histogram(
            "kgrrg_finding_probability", "Of each draft", ["finding"], buckets=_PROBABILITIES
        )
        self._distances = histogram(
            "kgrrg_gate_distance", "Of each draft's first view; 1 is the limit", buckets=_DISTANCES
        )
        self._spooled = gauge("kgrrg_spool", "Studies by status, and undelivered documents", ["state"])
        self._undelivered = gauge("kgrrg_undelivered", "Documents that a route is owed", ["route"])
        self._oldest = gauge(
            "kgrrg_oldest_undelivered_seconds", "Since the oldest of them was made", ["route"]
        )
        self._given_up = counter(
            "kgrrg_given_up", "Results still owed at the end of the retention time", ["route"]
        )
        self._start_at_zero(reporter)
        model = {"name": reporter.model, "bundle": reporter.bundle_hash, "device": reporter.device}
        Info("kgrrg_model", "What drafts", registry=self._registry).info(model | {"sdk_version": __version__})
        ProcessCollector(registry=self._registry)

    def count(self, outcome: Outcome, seconds: float) -> None:
        """One study."""
        self._studies.labels(outcome.status).inc()
        self._seconds.observe(seconds)
        if outcome.report:
            self._count_draft(outcome.report)
        else:
            self._refusals.labels(outcome.reason_code).inc()

    def count_given_up(self, route: str) -> None:
        """One result."""
        self._given_up.labels(route).inc()

    def count_corrections(self, drafted: Report, corrected: Report) -> None:
        """Each finding that a reader `added`, `removed` or otherwise `changed`."""
        for finding in (finding for finding in corrected.findings if finding.edited and not finding.implied):
            was_present = drafted.assessment.calls.get(finding.name) == "present"
            direction = (
                "changed"
                if was_present == finding.present or finding.unread
                else "removed"
                if was_present
                else "added"
            )
            self._corrections.labels(self._label_of(finding.name), direction).inc()

    def _label_of(self, name: str) -> str:
        """A caller's own findings could otherwise make labels without end."""
        return name if name in self._names else "other"

    def page(self) -> bytes:
        """In Prometheus's text format."""
        for state, count in self._counts().items():
            self._spooled.labels(state).set(count)
        self._undelivered.clear()
        self._oldest.clear()
        for route, backlog in self._backlogs().items():
            self._undelivered.labels(route).set(backlog.deliveries)
            self._oldest.labels(route).set(backlog.oldest_seconds)
        return generate_latest(self._registry)

    def _count_draft(self, report: Report) -> None:
        self._priorities.labels(report.priority).inc()
        self._wordings.labels(report.worded_by).inc()
        for code in {notice.code for notice in report.notices}:
            self._warnings.labels(code).inc()
        for finding in report.findings:
            if finding.assessed and finding.name != NO_FINDING:
                name = self._label_of(finding.name)
                self._calls.labels(name, finding.call).inc()
                if finding.probability is not None:
                    self._probabilities.labels(name).observe(finding.probability)
        if (distance := report.views[0].distance) is not None:
            self._distances.observe(distance / self._limit)

    def _start_at_zero(self, reporter: Reporter) -> None:
        """A rate cannot see a counter's first step from nothing."""
        for counter, values in (
            (self._studies, ("ok", "refused", "error")),
            (self._refusals, get_args(ReasonCode)),
            (self._warnings, get_args(WarningCode)),
            (self._given_up, ("drafting", "folder", "pacs", "hl7", "fhir", "webhook")),
            (self._priorities, get_args(Priority)),
            (self._wordings, get_args(WordedBy)),
        ):
            for value in values:
                counter.labels(value)
        for label in reporter.description.findings.labels if reporter.description else ():
            for call in ("present", "absent", "indeterminate") * bool(label.assessed and label.threshold):
                self._calls.labels(label.name, call)
