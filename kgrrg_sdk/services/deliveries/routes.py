"""Where SRs go. Giving one twice does no harm, since it keeps its UID."""

import io
import ssl
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from pydicom import dcmread
from pydicom.uid import EnhancedSRStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.status import code_to_category

from kgrrg_sdk.bundle.atomic import write_durably
from kgrrg_sdk.imaging.guard import guarded
from kgrrg_sdk.services.dicom.associations import Peer, application_entity, cut_off, tune_socket
from kgrrg_sdk.services.dicom.spool import StoredReport

_GRACE = 2.0  # seconds for a delivery to finish when the node stops
_DUPLICATE = 0x0111  # The PACS has this UID, which is ours alone, so an earlier try got through.

#: Hands over one SR, and returns why it was refused, if it was.
Give = Callable[[StoredReport], str | None]


class Route(Protocol):
    """A place that SRs go to. It raises `OSError` when it can take no SR at all."""

    name: ClassVar[str]  # stored in the spool

    def open(self) -> AbstractContextManager[Give]:
        """Get ready for a few SRs."""

    def close(self) -> None:
        """Give up, from another thread, on a delivery that has stalled. The spool still owes it."""


@dataclass(frozen=True)
class FolderRoute:
    """A file for each SR, named by the UID that we gave it."""

    name: ClassVar[str] = "folder"
    folder: Path

    @contextmanager
    def open(self) -> Iterator[Give]:
        """See `Route`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        yield lambda report: write_durably(self.folder / f"{report.uid}.dcm", report.content)

    def close(self) -> None:
        """See `Route`. A write cannot be given up."""

    def __str__(self) -> str:
        return str(self.folder)


@dataclass
class PacsRoute:
    """C-STORE to a peer."""

    name: ClassVar[str] = "pacs"
    peer: Peer
    own_title: str
    tls: ssl.SSLContext | None
    _connected: Association | None = field(default=None, init=False)

    def close(self) -> None:
        """See `Route`."""
        if association := self._connected:
            association.dul.join(_GRACE)
            cut_off(association)

    @contextmanager
    def open(self) -> Iterator[Give]:
        """See `Route`."""
        entity, peer = application_entity(self.own_title), self.peer
        entity.add_requested_context(EnhancedSRStorage, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        association = entity.associate(
            peer.host,
            peer.port,
            ae_title=peer.title,
            tls_args=(self.tls, peer.host) if self.tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket), (evt.EVT_CONN_OPEN, self._note_connection)],
        )
        if association.is_rejected:
            raise ConnectionError("it rejected the association; check the AE titles on both sides")
        if association.rejected_contexts:
            raise ConnectionError("it does not take Enhanced SR Storage")
        if not association.is_established:
            raise ConnectionError("it does not answer" + ", or a certificate is not trusted" * bool(self.tls))

        def give(report: StoredReport) -> str | None:
            with guarded("the SR cannot be sent"):
                alive = association.is_established
                answer = association.send_c_store(dcmread(io.BytesIO(report.content))) if alive else None
            if not answer:
                return "the connection was lost"
            taken = answer.Status == _DUPLICATE or code_to_category(answer.Status) in ("Success", "Warning")
            return None if taken else f"status {answer.Status:04X}"

        try:
            yield give
        finally:
            association.release()

    def _note_connection(self, event: Event) -> None:
        self._connected = event.assoc

    def __str__(self) -> str:
        return str(self.peer)
