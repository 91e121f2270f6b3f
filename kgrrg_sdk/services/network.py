"""Addresses and TLS, for both services."""

import ipaddress
import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kgrrg_sdk.errors import ServiceError

LOOPBACK = "127.0.0.1"


def is_loopback(host: str) -> bool:
    """By the name alone. No other name is trusted to resolve to this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def split_address(text: str) -> tuple[str, int] | None:
    """From HOST:PORT, with an IPv6 address in brackets. None if it is not of that form."""
    parts = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})", text, re.ASCII)
    return (parts[1] or parts[2], int(parts[3])) if parts and 0 < int(parts[3]) < 2**16 else None


def hang_up(connection: socket.socket | None) -> None:
    """End a connection that another thread waits on. It works beneath TLS, whose state is that thread's."""
    if connection:
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)


@contextmanager
def deadline(seconds: float, give_up: Callable[[], None]) -> Iterator[None]:
    """Call `give_up` if the block takes longer. A socket's own timeout starts anew with each byte that drips in."""
    (timer := threading.Timer(seconds, give_up)).start()
    try:
        yield
    finally:
        timer.cancel()


def cannot_listen(host: str, port: int, error: OSError) -> ServiceError:
    """The error for a socket that could not be bound."""
    return ServiceError(f"cannot listen on {host}:{port}: {error.strerror or error}")


class _LateHandshake(ssl.SSLContext):
    """pynetdicom would shake hands as it accepts, so that one silent caller kept all others out."""

    def wrap_socket(self, sock: socket.socket, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        options["do_handshake_on_connect"] = False
        return super().wrap_socket(sock, *arguments, **options)


@dataclass(frozen=True)
class Tls:
    """PEM files. With `authority`, a peer must show a certificate that it signed."""

    certificate: Path | None = None
    key: Path | None = None  # if not in the certificate's file
    authority: Path | None = None

    def __post_init__(self) -> None:
        if self.key and not self.certificate:
            raise ValueError("a TLS key needs its certificate")

    def for_listening(self) -> ssl.SSLContext | None:
        """None without a certificate."""
        if not self.certificate:
            return None
        context = _LateHandshake(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_REQUIRED if self.authority else ssl.CERT_NONE
        return self._loaded(context)

    def for_calling(self) -> ssl.SSLContext:
        """The peer's certificate must name its host, and be signed by `authority` or one that the system trusts."""
        return self._loaded(
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if self.authority else ssl.create_default_context()
        )

    def _loaded(self, context: ssl.SSLContext) -> ssl.SSLContext:
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            if self.certificate:
                # A service cannot ask for one.
                context.load_cert_chain(self.certificate, self.key, password="")
            if self.authority:
                context.load_verify_locations(self.authority)
        except OSError as error:
            files = ", ".join(str(path) for path in (self.certificate, self.key, self.authority) if path)
            raise ServiceError(
                f"cannot load {files} for TLS ({error.strerror}); give PEM files, and a key without a password"
            ) from error
        return context
