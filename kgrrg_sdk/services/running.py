"""Run the services in the foreground, until Ctrl-C or SIGTERM: the work behind `kgrrg listen` and `serve`."""

import ctypes
import logging
import os
import platform
import signal
import socket
import ssl
import threading
import time
import warnings
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from kgrrg_sdk.reporter import Reporter
from kgrrg_sdk.services.deliveries.web import Endpoint
from kgrrg_sdk.services.dicom.node import Node
from kgrrg_sdk.services.dicom.settings import NodeSettings
from kgrrg_sdk.services.http.app import WebSettings, create_app
from kgrrg_sdk.services.http.stopping import Server, Stoppable
from kgrrg_sdk.services.network import Tls, cannot_listen, is_loopback

logger = logging.getLogger(__name__)

_WATCH_SECONDS = 0.5
_M_ARENA_MAX = -8  # from glibc's malloc.h


@dataclass(frozen=True)
class Site:
    """Where and how the HTTP service listens."""

    host: str
    port: int
    settings: WebSettings
    tls: Tls

    def __post_init__(self) -> None:
        if not (is_loopback(self.host) or self.settings.token):
            raise ValueError(f"to serve HTTP on {self.host}, set KGRRG_TOKEN or give --token-file")
        if self.tls.authority and not self.tls.certificate:
            raise ValueError("to check HTTP callers against --tls-ca, give --tls-cert too")


def find_token(file: Path | None) -> str | None:
    """The token that HTTP callers must give."""
    return find_secret(file, "KGRRG_TOKEN")


def find_secret(file: Path | None, variable: str) -> str | None:
    """From `file`, or else from the environment. An argument would show in the list of processes."""
    return file.read_text("utf-8-sig").strip() if file else os.environ.get(variable)


def find_endpoint(url: str | None, token_file: Path | None, variable: str) -> Endpoint | None:
    """None without a `url`."""
    return None if url is None else Endpoint(url, token_file or os.environ.get(variable))


def run_services(reporter: Reporter, dicom: NodeSettings | None, site: Site | None) -> None:
    """Run a node, a site or both until a signal stops them. Call this from the main thread.

    Raises:
        DeviceLostError: Only a new process can use the GPU again. The spool has lost nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        # With a heap for each thread, freed images are not reused, and memory creeps up.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    warnings.filterwarnings("ignore", module="pydicom")  # pynetdicom's threads would print a malformed UID
    for handler in logging.getLogger("kgrrg_sdk").handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger("python_multipart").addHandler(logging.NullHandler())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as running:
        node = running.enter_context(Node(reporter, dicom)) if dicom else None
        if site:
            _serve(reporter, site, node)
        while not (site or reporter.fault):
            time.sleep(_WATCH_SECONDS)
    if reporter.fault:
        raise reporter.fault
    logger.info("stopped")


def _serve(reporter: Reporter, site: Site, node: Node | None) -> None:
    tls, is_ipv6 = site.tls, ":" in site.host
    secure = tls.for_listening()  # uvicorn loads the files itself, but this names a fault plainly
    try:
        listener = socket.create_server(
            (site.host, site.port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
        )
    except OSError as error:
        raise cannot_listen(site.host, site.port, error) from error
    app = Stoppable(create_app(reporter, site.settings, node))
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=30,
        ssl_certfile=tls.certificate,
        ssl_keyfile=tls.key,
        ssl_ca_certs=tls.authority and str(tls.authority),
        ssl_cert_reqs=ssl.CERT_REQUIRED if tls.authority else ssl.CERT_NONE,
    )
    host = f"[{site.host}]" if is_ipv6 else site.host
    logger.info("serving on %s://%s:%d", "https" if secure else "http", host, listener.getsockname()[1])
    if not (secure or is_loopback(site.host)):
        logger.warning("images and the token will cross the network unencrypted; see --tls-cert")
    server = Server(config, app)

    def stop_on_fault() -> None:
        while not server.should_exit:
            time.sleep(_WATCH_SECONDS)
            if reporter.fault:
                server.should_exit = True

    threading.Thread(target=stop_on_fault, daemon=True).start()
    server.run([listener])
