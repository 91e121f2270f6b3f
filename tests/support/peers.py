"""What the services talk to: a modality, a PACS, and a supervisor for their process."""

import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from pydicom import uid
from pynetdicom import AE, evt


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


def send(port, *datasets, title="MODALITY", tls=None):
    """The status of each, with None for any that got no answer."""
    entity = AE(title)
    for context in {(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID) for dataset in datasets}:
        entity.add_requested_context(*context)
    link = entity.associate("127.0.0.1", port, ae_title="KGRRG", tls_args=tls and (tls, "127.0.0.1"))
    statuses = [link.send_c_store(each).get("Status") if link.is_established else None for each in datasets]
    link.release()
    return statuses


class Pacs:
    """Keeps each SR that it is given, repeats included. It is down outside `with`."""

    def __init__(self, tls=None):
        self.port, self.received, self.answer, self._tls = free_port(), [], lambda sr: 0, tls
        self.address, self.classes = f"PACS@127.0.0.1:{self.port}", [uid.EnhancedSRStorage]
        self.syntaxes = [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]

    def __enter__(self):
        self._entity = AE("PACS")
        for sop_class in self.classes:
            self._entity.add_supported_context(sop_class, self.syntaxes)
        self._entity.start_server(
            ("127.0.0.1", self.port), False, self._tls, [(evt.EVT_C_STORE, self._store)]
        )
        return self

    def __exit__(self, *exception):
        self._entity.shutdown()

    def _store(self, event):
        sr = event.dataset
        sr.file_meta = event.file_meta
        if not (status := self.answer(sr)):
            self.received.append(sr)
        return status


@contextmanager
def service(log, *arguments, ports=1, before="", env=None):
    """Run a kgrrg command, after the Python code `before`. Yields its process and the ports that it took."""
    code = f"{before}\nfrom kgrrg.cli import run\nrun()"
    with log.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-c", code, *map(str, arguments)], stdout=file, stderr=file, env=env
        )

    def taken():
        found = re.findall(r" on \S+:(\d+)", log.read_text())
        assert len(found) == ports or process.poll() is None, log.read_text()
        return len(found) == ports and list(map(int, found))

    try:
        yield process, *wait_for(taken)
    finally:
        process.kill()
        process.wait()
