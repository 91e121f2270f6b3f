"""What the node's receiving and sending sides share."""

import re
import socket
from dataclasses import dataclass
from typing import Any

from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.transport import ThreadedAssociationServer

from kgrrg_sdk.services.network import hang_up, split_address

TIMEOUT = 60.0  # seconds of a peer's silence


def check_title(title: str) -> str:
    """Raises `ValueError` unless `title` is an AE title."""
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title := title.strip()):
        raise ValueError(f"the AE title {title!r} must have 1 to 16 ASCII characters, and no backslash")
    return title


@dataclass(frozen=True)
class Peer:
    """Another DICOM node."""

    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Peer":
        """From AE@HOST:PORT. An IPv6 address goes in brackets."""
        title, _, address = text.rpartition("@")
        if not (title and (place := split_address(address))):
            raise ValueError(f"{text!r} is not of the form AE@HOST:PORT, such as PACS@10.0.0.5:104")
        return cls(check_title(title), *place)

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


class _Server(ThreadedAssociationServer):
    def server_bind(self) -> None:
        """On Windows, the SO_REUSEADDR that pynetdicom sets would let a second node take the same port."""
        if not (exclusive := getattr(socket, "SO_EXCLUSIVEADDRUSE", None)):
            super().server_bind()
            return
        assert self.socket
        self.socket.setsockopt(socket.SOL_SOCKET, exclusive, 1)
        self.socket.settimeout(self.ae.network_timeout)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()


class _Entity(AE):
    def make_server(self, *arguments: Any, **options: Any) -> Any:
        options["server_class"] = _Server
        return super().make_server(*arguments, **options)


def application_entity(title: str) -> AE:
    """An application entity with every wait bounded."""
    entity = _Entity(check_title(title))
    entity.network_timeout = entity.dimse_timeout = TIMEOUT
    entity.acse_timeout = entity.connection_timeout = TIMEOUT / 4
    entity.maximum_pdu_size = 1 << 20
    return entity


def cut_off(association: Association) -> None:
    """End a connection at once. pynetdicom's own abort waits for a peer that stalls in the middle of a message."""
    if connection := association.dul.socket and association.dul.socket.socket:
        hang_up(connection)


def tune_socket(event: Event) -> None:
    """Set a new connection's options.

    pynetdicom would wait for ever in the middle of a message, and TCP would hold back each short one.
    """
    assert event.assoc.dul.socket
    connection = event.assoc.dul.socket.socket
    assert connection
    connection.settimeout(TIMEOUT)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
