"""A DICOM node: studies come in by C-STORE, and their drafts go out as SRs."""

import hashlib
import io
import logging
import math
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from pydicom import dcmread

from kgrrg_sdk.errors import InputError, KgrrgError, ServiceError
from kgrrg_sdk.formats.dicom_sr import to_sr
from kgrrg_sdk.formats.notices import without_paths
from kgrrg_sdk.formats.originals import identity_in
from kgrrg_sdk.imaging.reading import peek
from kgrrg_sdk.report import Report
from kgrrg_sdk.reporter import Reporter
from kgrrg_sdk.services.deliveries.routes import FolderRoute, PacsRoute, Route
from kgrrg_sdk.services.dicom.associations import Peer, check_title
from kgrrg_sdk.services.dicom.receiver import Receiver
from kgrrg_sdk.services.dicom.resends import LEFT_OUT, superseded_images
from kgrrg_sdk.services.dicom.spool import DISK_FAULTS, Job, Spool, StoredReport, back_off
from kgrrg_sdk.services.dicom.spool_database import Status
from kgrrg_sdk.services.network import LOOPBACK, Tls, is_loopback

logger = logging.getLogger(__name__)

_IDLE = 0.1  # seconds between looks at a spool that has nothing due
_LONGEST_OUTAGE_WAIT = 60.0
_DRAFTS = "drafts"
_DAY = 86_400


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    """The options of `kgrrg listen`. With neither `output` nor `send`, SRs go to `drafts` in the spool."""

    spool: Path
    port: int  # 0 takes any that is free
    host: str = LOOPBACK
    title: str = "KGRRG"
    allowed: Collection[str] = ()  # calling AE titles; if empty, any
    output: Path | None = None
    send: Peer | None = None
    quiet_seconds: float = 10.0
    retention_days: float = 7.0
    tls: Tls = Tls()  # noqa: RUF009 (frozen)
    send_tls: bool = False
    force: bool = False  # draft even what the gate objects to

    def __post_init__(self) -> None:
        if isinstance(self.allowed, str) or not isinstance(self.send, Peer | None):
            raise TypeError("allowed takes a list of titles, and send a Peer")
        for title in (self.title, *self.allowed):
            check_title(title)
        if not (0 <= self.quiet_seconds < math.inf and 0 <= self.retention_days < math.inf):
            raise ValueError("the quiet time and the retention must be numbers from 0 up")
        if self.send_tls and not self.send:
            raise ValueError("--send-tls needs --send")
        if self.tls.authority and not (self.tls.certificate or self.send_tls):
            raise ValueError("--tls-ca needs --tls-cert or --send-tls")


class Node:
    """A DICOM node, which runs on threads of its own from its making until `close`.

    Raises:
        ServiceError: The spool, the output folder, the port or a TLS file cannot be used.
    """

    def __init__(self, reporter: Reporter, settings: NodeSettings) -> None:
        self._reporter, self._settings, self._stopping = reporter, settings, threading.Event()
        self._looking = threading.Lock()
        tls, self._routes = settings.tls.for_listening(), _routes_of(settings)
        with ExitStack() as opened:
            try:
                self._spool = Spool(Path(settings.spool), settings.quiet_seconds)
                opened.callback(self._spool.close)
                if settings.output:
                    Path(settings.output).mkdir(parents=True, exist_ok=True)
                elif not settings.send:
                    Path(settings.spool, _DRAFTS).mkdir(0o700, exist_ok=True)
                while self._expire():  # first, since it may be what frees a full disk
                    pass
                self._spool.resume()
            except DISK_FAULTS as error:
                raise ServiceError(f"cannot use the spool or the output folder: {error}") from error
            receiver = Receiver(
                self._spool, settings.host, settings.port, settings.title, settings.allowed, tls
            )
            self.port = receiver.port
            self._announce()
            tasks: list[tuple[str, Callable[[], bool], float]] = [
                *[("drafting", self._draft, 0.0)] * reporter.capacity,  # `attempt` batches them
                *((f"delivery to {route}", partial(self._deliver, route), _IDLE) for route in self._routes),
                ("clearing the spool", self._expire, 10 * _IDLE),
            ]
            for task in tasks:
                (
                    thread := threading.Thread(target=self._repeat, args=task, name="kgrrg-node", daemon=True)
                ).start()
                opened.callback(thread.join)
            opened.callback(self._end_deliveries)
            opened.callback(self._stopping.set)
            opened.callback(receiver.close)
            self._opened = opened.pop_all()

    def counts(self) -> dict[str, int]:
        """The spool's studies by status, and the SRs that are `undelivered`."""
        return self._spool.counts()

    def close(self) -> None:
        """Stop. What is unfinished stays in the spool, and the `Reporter` stays open."""
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _end_deliveries(self) -> None:
        for route in self._routes:
            route.close()

    def _announce(self) -> None:
        settings, places = self._settings, " and ".join(map(str, self._routes))
        logger.info(
            "listening as %s on %s:%d; SRs go to %s", settings.title, settings.host, self.port, places
        )
        if not (
            is_loopback(settings.host)
            or settings.allowed
            or (settings.tls.certificate and settings.tls.authority)
        ):
            logger.warning("any machine that reaches this port may send images; see --allow and --tls-ca")
        for route in sorted(self._spool.routes_owed() - {route.name for route in self._routes}):
            logger.warning("some SRs still wait for a %s, and none is given now", route)

    def _repeat(self, name: str, step: Callable[[], bool], idle: float) -> None:
        """Run `step` until the node stops. It returns whether it found work."""
        failures, pause = 0, 0.0
        while not self._stopping.wait(pause):
            try:
                pause, failures = 0.0 if step() else idle, 0
            except Exception as error:  # A service must outlive any one fault.
                pause = back_off(failures := failures + 1, _LONGEST_OUTAGE_WAIT)
                safe = isinstance(error, (*DISK_FAULTS, KgrrgError))  # another's message could quote a header
                logger.warning(
                    "%s failed: %s; next try in %.0f s", name, error if safe else type(error).__name__, pause
                )

    def _draft(self) -> bool:
        with ExitStack() as lent:
            with self._looking:  # One idle thread looks at the spool for all.
                if not (job := lent.enter_context(self._spool.next_job())):
                    self._stopping.wait(_IDLE)
                    return False
            paths = list(job.images.values())
            attempt = partial(self._reporter.attempt, force=self._settings.force)
            left_out = superseded_images(job, lambda images: bool(attempt(images).report))
            outcome, issued = attempt([path for path in paths if path not in left_out]), None
            if (report := outcome.report) and left_out:
                report = replace(report, warnings=(*report.warnings, LEFT_OUT))
            status: Status = (
                "drafted" if outcome.report else "refused" if outcome.status == "refused" else "error"
            )
            reason = outcome.reason
            try:
                issued = _new_report(report, job) if report else None
            except InputError as error:
                status, reason = "refused", str(error)
            reason = reason and without_paths(reason, paths)
            if self._spool.settle(job, status, reason, issued, [route.name for route in self._routes]):
                _log_result(job, status, reason, bool(issued))
            return True

    def _deliver(self, route: Route) -> bool:
        if not (owed := self._spool.owed(route.name)):
            return False
        with route.open() as give:
            for delivery in owed:
                if refusal := give(delivery.report):
                    logger.warning("study %d: %s did not take its SR (%s)", delivery.study, route, refusal)
                    self._spool.postpone(delivery)
                    break  # the association may be gone
                self._spool.delivered(delivery)
                logger.info("study %d: its SR went to %s", delivery.study, route)
                if self._stopping.is_set():
                    break
        return True

    def _expire(self) -> bool:
        return bool(self._spool.expire(self._settings.retention_days * _DAY))


def _routes_of(settings: NodeSettings) -> list[Route]:
    routes: list[Route] = []
    if settings.output or not settings.send:
        routes.append(FolderRoute(Path(settings.output or Path(settings.spool, _DRAFTS))))
    if settings.send:
        tls = settings.tls.for_calling() if settings.send_tls else None
        routes.append(PacsRoute(settings.send, settings.title, tls))
    return routes


def _new_report(report: Report, job: Job) -> StoredReport | None:
    """None if the images were only sent again, and the last SR still holds."""
    patient = astuple(identity_in([peek(view.source) for view in report.views]))
    result = report.text, [round(finding.probability, 2) for finding in report.findings], len(report.warnings)
    basis = hashlib.sha256(repr((sorted(job.images), patient, result)).encode()).hexdigest()
    if job.last_report and job.last_report.basis == basis:
        return None
    content = to_sr(report, replaces=job.last_report.content if job.last_report else None)
    return StoredReport(dcmread(io.BytesIO(content)).file_meta.MediaStorageSOPInstanceUID, basis, content)


def _log_result(job: Job, status: Status, reason: str | None, issued: bool) -> None:
    if reason:
        earlier = "; its earlier SR was not withdrawn" if job.last_report else ""
        logger.warning("study %d: %s: %s%s", job.number, status, reason, earlier)
    elif not job.last_report:
        logger.info("study %d: drafted", job.number)
    else:
        logger.info("study %d: %s", job.number, "drafted anew, to replace its SR" if issued else "unchanged")
