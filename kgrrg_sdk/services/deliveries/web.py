"""The two HTTP routes: a FHIR server and a webhook. Neither follows a redirect, or takes a proxy from outside."""

import hmac
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal

import httpx
import msgspec

from kgrrg_sdk.services.deliveries.outbox import Document
from kgrrg_sdk.services.deliveries.routes import Give
from kgrrg_sdk.services.network import Tls, hang_up

_TIMEOUT = httpx.Timeout(30, connect=10)
_MOST_KILOBYTES = 1024  # of an answer that are read
# These are of the receiver or the settings, and would be the answer to any document.
_OUTAGES = {401, 403, 404, 405, 407, 408, 429, 502, 503, 504}


@dataclass(frozen=True)
class Endpoint:
    """A URL, and its bearer token. A token's file is read at each connection, so that another program can renew it."""

    url: str = field(repr=False)
    token: str | Path | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        is_valid = False
        with suppress(httpx.InvalidURL):
            url = httpx.URL(self.url)
            is_valid = url.scheme in ("http", "https") and bool(url.host) and 0 < (url.port or 1) < 2**16
        if not is_valid:
            raise ValueError(
                "a webhook or a FHIR server is given by a URL that starts with http:// or https://"
            )
        self.headers()

    @property
    def is_secure(self) -> bool:
        """Whether it is called over TLS."""
        return httpx.URL(self.url).scheme == "https"

    def headers(self) -> dict[str, str]:
        """Raises `ValueError` for a token that no header can carry, and `OSError` if its file cannot be read."""
        token = self.token.read_text("utf-8-sig").strip() if isinstance(self.token, Path) else self.token
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise ValueError(f"the token for {self} must be ASCII without spaces, and not empty")
        return {"Authorization": f"Bearer {token}"} if token else {}

    def __str__(self) -> str:
        """Without the rest, which may be a secret."""
        url = httpx.URL(self.url)
        return f"{url.scheme}://{url.netloc.decode()}"


class _WebRoute:
    name: ClassVar[str]
    kinds: tuple[str, ...]

    def __init__(self, endpoint: Endpoint, tls: Tls) -> None:
        self._endpoint = endpoint
        self._tls = tls.for_calling() if endpoint.is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._connection: socket.socket | None = None

    @contextmanager
    def open(self) -> Iterator[Give]:
        """See `Route`."""
        headers = self._endpoint.headers()
        with httpx.Client(headers=headers, verify=self._tls, timeout=_TIMEOUT, trust_env=False) as client:
            yield partial(self._give, client)

    def close(self) -> None:
        """See `Route`."""
        hang_up(self._connection)

    def _give(self, client: httpx.Client, document: Document) -> str | None:
        request = {
            "content": document.content,
            "headers": self._headers(document),
            "extensions": {"trace": self._note},
        }
        try:
            with client.stream("POST", self._endpoint.url, **request) as answer:  # type: ignore[arg-type]
                body = b"".join(islice(answer.iter_bytes(1024), _MOST_KILOBYTES))
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise ConnectionError(f"cannot connect ({error})") from None
        except httpx.HTTPError as error:
            return f"no whole answer came ({type(error).__name__})"
        if answer.is_redirect:
            raise ConnectionError(f"HTTP {answer.status_code}, and a redirect is not followed")
        if answer.status_code in _OUTAGES:
            raise ConnectionError(f"HTTP {answer.status_code}")
        return self._fault_in(body) if answer.is_success else f"HTTP {answer.status_code}"

    def _note(self, event: str, details: dict[str, Any]) -> None:
        if event in ("connection.connect_tcp.complete", "connection.start_tls.complete"):
            self._connection = details["return_value"].get_extra_info("socket")

    def _headers(self, document: Document) -> dict[str, str]:
        raise NotImplementedError

    def _fault_in(self, body: bytes) -> str | None:
        return None

    def __str__(self) -> str:
        return f"{self.name} at {self._endpoint}"


class WebhookRoute(_WebRoute):
    """Each study's JSON line, signed if there is a `secret`."""

    name, kinds = "webhook", ("json",)

    def __init__(self, endpoint: Endpoint, tls: Tls, secret: str | None) -> None:
        super().__init__(endpoint, tls)
        self._secret = secret

    def _headers(self, document: Document) -> dict[str, str]:
        headers = {"Content-Type": "application/json", "Idempotency-Key": document.uid}
        if self._secret:
            headers["X-Kgrrg-Signature"] = (
                f"sha256={hmac.digest(self._secret.encode(), document.content, 'sha256').hex()}"
            )
        return headers


class _Status(msgspec.Struct):
    status: str = "200"


class _Entry(msgspec.Struct):
    response: _Status = msgspec.field(default_factory=_Status)


class _Issue(msgspec.Struct):
    severity: str = ""


class _FhirAnswer(msgspec.Struct):
    """A `Bundle` has entries, and an `OperationOutcome` issues."""

    resourceType: Literal["Bundle", "OperationOutcome"]
    entry: list[_Entry] = msgspec.field(default_factory=list)
    issue: list[_Issue] = msgspec.field(default_factory=list)


class FhirRoute(_WebRoute):
    """Each transaction, to the server's base URL."""

    name, kinds = "fhir", ("fhir",)

    def _headers(self, document: Document) -> dict[str, str]:
        media_type = "application/fhir+json"
        return {
            "Content-Type": media_type,
            "Accept": media_type,
            "Prefer": "return=minimal",
            "X-Request-Id": document.uid,
        }

    def _fault_in(self, body: bytes) -> str | None:
        if body.strip() in (b"", b"{}"):  # We asked for the least.
            return None
        try:
            answer = msgspec.json.decode(body, type=_FhirAnswer)
        except msgspec.DecodeError:  # such as a gateway's sign-in page
            return "its answer is not FHIR"
        has_failed = any(not entry.response.status.startswith("2") for entry in answer.entry)
        has_errors = any(issue.severity in ("error", "fatal") for issue in answer.issue)
        return "its answer holds an error" if has_failed or has_errors else None
