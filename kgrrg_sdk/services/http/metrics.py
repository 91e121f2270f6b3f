"""What the services tell Prometheus. No label comes from a study."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    generate_latest,
)

from kgrrg_sdk.reporter import Reporter
from kgrrg_sdk.services.dicom.node import Node
from kgrrg_sdk.version import __version__


class Metrics:
    """In a registry of their own, so that a host's stay apart."""

    def __init__(self, reporter: Reporter, node: Node | None) -> None:
        self._registry, self._node = CollectorRegistry(), node
        registry = self._registry
        self.studies = Counter("kgrrg_studies", "Studies posted, by result", ["status"], registry=registry)
        self.turned_away = Counter("kgrrg_turned_away", "Requests not drafted", ["code"], registry=registry)
        self.seconds = Histogram(
            "kgrrg_draft_seconds", "From a whole upload to its answer", registry=registry
        )
        self.in_hand = Gauge(
            "kgrrg_requests_in_hand", "Uploading, waiting or being drafted", registry=registry
        )
        self._spooled = Gauge(
            "kgrrg_spool", "Studies by status, and undelivered SRs", ["state"], registry=registry
        )
        for status in ("ok", "refused", "error"):
            self.studies.labels(status)
        model = {"name": reporter.description.name, "bundle": reporter.bundle_hash, "device": reporter.device}
        Info("kgrrg_model", "What drafts", registry=registry).info(model | {"sdk_version": __version__})
        ProcessCollector(registry=registry)

    def page(self) -> bytes:
        """In Prometheus's text format."""
        for state, count in (self._node.counts() if self._node else {}).items():
            self._spooled.labels(state).set(count)
        return generate_latest(self._registry)
