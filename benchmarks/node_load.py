"""Load `kgrrg listen` from many senders, kill it, take each receiver away, and count what is lost or doubled.

With --pace there are no faults and only an SR, and the time is set beside `kgrrg generate` and storing alone.
Linux only. The kills come in the first half, so that one process lives long enough to show any growth.
"""

import argparse
import copy
import random
import re
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pynetdicom import AE

from kgrrg_sdk.services import spooled_studies
from kgrrg_sdk.services.deliveries.routes import OBJECTS
from radiographs import chest
from receivers_on_loopback import HOST, Pacs, Received, Server, free_port
from timing import KGRRG, show

SHAPE, IMAGES = (1500, 1250), 2


def send_study(template: Dataset, number: int, port: int) -> None:
    """As a modality does: each image again and again, until it is acknowledged."""
    image, waiting = copy.deepcopy(template), list(range(1, IMAGES + 1))
    image.StudyInstanceUID = f"2.25.{number}"
    entity = AE("MODALITY")
    entity.add_requested_context(image.SOPClassUID, image.file_meta.TransferSyntaxUID)
    while waiting:
        link = entity.associate(HOST, port)
        while waiting and link.is_established:
            image.SOPInstanceUID = f"2.25.{number}.{waiting[0]}"
            try:
                if link.send_c_store(image).get("Status") != 0:
                    break
            except RuntimeError:  # the node died since the check
                break
            waiting.pop(0)
        link.release()
        time.sleep(0.2 if waiting else 0)


def resident_mb(process: subprocess.Popen[bytes], field: str = "VmRSS") -> int:
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    assert found, "the node has ended by itself"
    return int(found[1]) * 1024 // 10**6


def listen(spool: Path, port: int, *options: str) -> subprocess.Popen[bytes]:
    command = [*KGRRG, "listen", "--port", str(port), "--spool", str(spool), "--device", "cpu", *options]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def sent(options: argparse.Namespace, port: int) -> Iterator[None]:
    """Yields as each study has been taken."""
    with ThreadPoolExecutor(options.senders) as senders:
        yield from senders.map(partial(send_study, chest(SHAPE), port=port), range(1, options.studies + 1))


def wait_until_delivered(spool: Path) -> None:
    while any(study.status == "waiting" or study.undelivered for study in spooled_studies(spool)):
        time.sleep(1)


def with_faults(spool: Path, options: argparse.Namespace) -> dict[str, Any]:
    received: Received = defaultdict(list)
    pacs, servers = Pacs(received), {kind: Server(received, kind) for kind in ("hl7", "fhir", "webhook")}
    routes = ["--send", f"PACS@{HOST}:{pacs.port}", "--objects", ",".join(OBJECTS)]
    for kind, server in servers.items():
        routes += [f"--{kind}", f"{'http://' * (kind != 'hl7')}{HOST}:{server.port}"]
    receivers: list[Pacs | Server] = [pacs, *servers.values()]
    port, count, memory, peaks = free_port(), options.studies, list[int](), list[int]()
    kills = random.Random(0).sample(range(count // 20, count // 2), options.kills)
    outages = {count * (place + 2) // 8: receiver for place, receiver in enumerate(receivers)}
    for receiver in receivers:
        receiver.start()
    node, started = listen(spool, port, *routes), time.perf_counter()
    try:
        for done, _ in enumerate(sent(options, port)):
            if done in kills:
                peaks.append(resident_mb(node, "VmHWM"))
                node.kill()
                node.wait()
                node = listen(spool, port, *routes)
            if done in outages:
                outages[done].stop()
                threading.Timer(options.outage, outages[done].start).start()
            if done >= count // 2:
                memory.append(resident_mb(node))
        taken_in = time.perf_counter() - started
        wait_until_delivered(spool)
        seconds = time.perf_counter() - started
        memory.append(resident_mb(node))
        peaks.append(resident_mb(node, "VmHWM"))
    finally:
        node.kill()
        pacs.stop()
    given = [
        received[f"2.25.{number}", kind] for number in range(1, count + 1) for kind in (*OBJECTS, *servers)
    ]
    return {
        "images_lost": IMAGES * count - sum(study.image_count for study in spooled_studies(spool)),
        "documents_owed": len(given),
        "lost": sum(not ids for ids in given),
        "doubled_under_another_id": sum(len(set(ids)) > 1 for ids in given),
        "sent_again_under_their_id": sum(len(ids) - len(set(ids)) for ids in given),
        "seconds_until_all_were_taken_in": round(taken_in),
        "seconds_until_all_were_delivered": round(seconds),
        "median_mb_in_each_fifth_of_the_second_half": [
            int(np.median(part)) for part in np.array_split(memory, 5)
        ],
        "most_mb": max(peaks),
    }


def pace(folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    pacs, port, seconds = Pacs(defaultdict(list)), free_port(), {}
    pacs.start()
    for name, quiet in (("storing", "9999"), ("node", "1")):
        node = listen(folder / name, port, "--send", f"PACS@{HOST}:{pacs.port}", "--quiet-seconds", quiet)
        try:
            studies = sent(options, port)
            next(studies)
            started = time.perf_counter()
            list(studies)
            if name == "node":
                wait_until_delivered(folder / name)
            seconds[name] = round(time.perf_counter() - started, 1)
        finally:
            node.kill()
            node.wait()
    pacs.stop()
    started = time.perf_counter()
    subprocess.run(
        [*KGRRG, "generate", folder / "node" / "images", "--device", "cpu"], check=True, capture_output=True
    )
    seconds["generate"] = round(time.perf_counter() - started, 1)
    return {
        "seconds": seconds,
        "times_generate_and_storing": round(seconds["node"] / (seconds["generate"] + seconds["storing"]), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--senders", type=int, default=8)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--outage", type=float, default=30, help="seconds, for each receiver")
    parser.add_argument("--pace", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        show((pace if options.pace else with_faults)(Path(folder), options), as_json=False)


if __name__ == "__main__":
    main()
