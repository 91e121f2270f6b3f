"""The options of `kgrrg listen`, and the routes that they ask for."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from kgrrg_sdk.formats import IdentifierSystems
from kgrrg_sdk.services.deliveries.mllp import Hl7Peer, Hl7Route
from kgrrg_sdk.services.deliveries.routes import OBJECTS, FolderRoute, PacsRoute, Route
from kgrrg_sdk.services.deliveries.web import Endpoint, FhirRoute, WebhookRoute
from kgrrg_sdk.services.dicom.associations import Peer, check_title
from kgrrg_sdk.services.network import LOOPBACK, Tls


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    """With neither `output` nor `send`, the DICOM `objects` go to `drafts` in the spool."""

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
    objects: Collection[str] = ("sr",)
    hl7: Hl7Peer | None = None
    fhir: Endpoint | None = None
    fhir_systems: IdentifierSystems = IdentifierSystems()  # noqa: RUF009 (frozen)
    webhook: Endpoint | None = None
    webhook_secret: str | None = field(default=None, repr=False)
    identifiers: bool = False  # in the webhook's JSON

    def __post_init__(self) -> None:
        if isinstance(self.allowed, str) or isinstance(self.objects, str):
            raise TypeError("allowed and objects each take a list")
        if any(isinstance(place, str) for place in (self.send, self.hl7, self.fhir, self.webhook)):
            raise TypeError("send takes a Peer, hl7 an Hl7Peer, and fhir and webhook each an Endpoint")
        for title in (self.title, *self.allowed):
            check_title(title)
        if not (0 <= self.quiet_seconds < math.inf and 0 <= self.retention_days < math.inf):
            raise ValueError("the quiet time and the retention must be numbers from 0 up")
        if not self.objects or set(self.objects) - OBJECTS.keys():
            raise ValueError(f"--objects takes one or more of {', '.join(OBJECTS)}")
        if self.send_tls and not self.send:
            raise ValueError("--send-tls needs --send")
        if self.webhook_secret == "":
            raise ValueError("the webhook's secret is empty")
        calls_securely = (
            self.send_tls or (self.hl7 and self.hl7.tls) or any(each.is_secure for each in self.endpoints)
        )
        if self.tls.authority and not (self.tls.certificate or calls_securely):
            raise ValueError("--tls-ca needs --tls-cert, --send-tls, --hl7-tls or an https URL")

    @property
    def endpoints(self) -> list[Endpoint]:
        """Those that are given."""
        return [endpoint for endpoint in (self.fhir, self.webhook) if endpoint]

    @property
    def folder(self) -> Path | None:
        """Where objects are written, if anywhere."""
        return Path(self.output) if self.output else None if self.send else Path(self.spool, "drafts")

    def routes(self) -> list[Route]:
        """Raises `ServiceError` if a TLS file cannot be used."""
        routes: list[Route] = []
        if self.folder:
            routes.append(FolderRoute(self.folder, self.objects))
        if self.send:
            routes.append(
                PacsRoute(
                    self.send, self.title, self.tls.for_calling() if self.send_tls else None, self.objects
                )
            )
        if self.hl7:
            routes.append(Hl7Route(self.hl7, self.tls.for_calling() if self.hl7.tls else None))
        if self.fhir:
            routes.append(FhirRoute(self.fhir, self.tls))
        if self.webhook:
            routes.append(WebhookRoute(self.webhook, self.tls, self.webhook_secret))
        return routes
