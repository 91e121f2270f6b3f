"""`kgrrg listen` as a process: killed, out of disk, and beside a real PACS."""

import io
import json
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection, HTTPSConnection

import httpx
import numpy as np
import pydicom
import pytest
from PIL import Image
from pynetdicom import AE

from dicom_files import REAL_CHEST, make_dataset, twelve_bit
from kgrrg_sdk.services import Node, NodeSettings, Peer, Tls, spooled_studies
from machine import program
from peers import Pacs, free_port, send, service, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="written for Linux")

KILL = """
import os, signal
from kgrrg_sdk.services.deliveries import outbox, routes
from kgrrg_sdk.services.dicom import spool
step = {step}
def dying(*arguments):
    if {after}:
        step(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)
{step} = dying
"""

HOLD_DRAFTS = """
import signal, threading
from kgrrg_sdk import Reporter
released, attempt = threading.Event(), Reporter.attempt
signal.signal(signal.SIGUSR1, lambda *_: released.set())
Reporter.attempt = lambda *given, **options: print("held", flush=True) or released.wait() and attempt(*given, **options)
"""


def listen(folder, *options, **more):
    return service(
        folder / "log",
        "listen",
        "--port",
        0,
        "--spool",
        folder / "spool",
        "--quiet-seconds",
        0.2,
        *options,
        **more,
    )


@pytest.mark.parametrize(
    ("step", "after"),
    [
        ("spool.write_durably", True),
        ("spool.Spool.store", True),
        ("spool.Spool.settle", False),
        ("spool.Spool.settle", True),
        ("routes.write_durably", True),
        ("outbox.Outbox.delivered", False),
    ],
)
def test_a_kill_at_any_step_ends_in_one_draft(reporter, chest, tmp_path, step, after):
    image, output, spool = make_dataset(twelve_bit(chest)), tmp_path / "out", tmp_path / "spool"
    with Pacs() as pacs:
        options = ("--send", pacs.address, "--output", output)
        with listen(tmp_path, *options, before=KILL.format(step=step, after=after)) as (process, port):
            acknowledged = send(port, image) == [0]
            assert process.wait(60) == -signal.SIGKILL
        assert acknowledged == (step not in ("spool.write_durably", "spool.Spool.store"))
        settings = NodeSettings(
            spool=spool, port=0, quiet_seconds=0.2, send=Peer.parse(pacs.address), output=output
        )
        with Node(reporter, settings) as node:
            assert acknowledged or send(node.port, image) == [0]
            wait_for(lambda: (counts := node.counts())["drafted"] and not counts["undelivered"])
    (issued,) = next(spooled_studies(spool)).report_uids
    assert {sr.SOPInstanceUID for sr in pacs.received} == {issued}
    assert [path.name for path in output.iterdir()] == [f"{issued}.dcm"]
    assert len(list((spool / "images").iterdir())) == 1


def test_a_full_disk_is_out_of_resources_and_passes(chest, tmp_path):
    import resource

    image = make_dataset(twelve_bit(chest))
    with listen(tmp_path) as (process, port):
        for most_bytes, status in ((100_000, 0xA700), (resource.RLIM_INFINITY, 0)):
            assert list((tmp_path / "spool" / "images").iterdir()) == []
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most_bytes, resource.RLIM_INFINITY))
            assert send(port, image) == [status]
        wait_for(lambda: list((tmp_path / "spool").glob("drafts/*.dcm")))


@pytest.mark.filterwarnings("ignore:::pydicom")
def test_both_services_share_a_process_on_loopback_and_log_no_patient(chest, tmp_path):
    tags = {"AccessionNumber": "Secret1", "StudyInstanceUID": "1.4711.04", "SOPInstanceUID": "1.4711.Secret"}
    good = make_dataset(twelve_bit(chest), **tags)
    blank = make_dataset(twelve_bit(0 * chest), StudyInstanceUID="1.4711.5")
    with listen(tmp_path, "--http-port", 0, ports=2) as (process, port, http_port):
        assert send(port, good, blank) == [0, 0]
        site = f"http://127.0.0.1:{http_port}"
        wanted = ['kgrrg_spool{state="drafted"} 1.0', 'kgrrg_spool{state="refused"} 1.0']
        wait_for(lambda: set(wanted) <= set(httpx.get(f"{site}/metrics").text.splitlines()))
        assert httpx.post(
            f"{site}/v1/reports?format=sr", files={"files": ("Secret.dcm", REAL_CHEST.read_bytes())}
        ).is_success
        process.terminate()
        assert process.wait(60) == 0
    log = (tmp_path / "log").read_text()
    assert all(
        words in log for words in ("KGRRG on 127.0.0.1", "http://127.0.0.1", "study 1: drafted", "stopped")
    )
    assert not any(words in log for words in ("Secret", "ID-4711", "1.4711", "RG1", "Traceback")), log


@pytest.mark.parametrize("secure", [False, True])
def test_sigterm_waits_for_a_draft_but_for_no_stalled_upload(tmp_path, certificates, secure):
    tls = Tls(authority=certificates / "ours").for_calling() if secure else None
    options = ("--http-port", 0, *("--tls-cert", certificates / "ours") * secure)
    with listen(tmp_path, *options, ports=2, before=HOLD_DRAFTS) as (process, port, http_port):
        caller = AE()
        caller.add_requested_context("1.2.840.10008.1.1")
        link = caller.associate("127.0.0.1", port, tls_args=tls and (tls, "127.0.0.1"))
        link.dul.socket.socket.sendall(b"\x04\0\0\1\0\0half")  # a P-DATA of 64 kB
        connect = partial(HTTPSConnection, context=tls) if secure else HTTPConnection
        stalled, whole = (connect("127.0.0.1", http_port, timeout=60) for _ in range(2))
        stalled.request("POST", "/v1/reports", b"half", {"Content-Length": "8"})
        whole.request("POST", "/v1/reports", REAL_CHEST.read_bytes())
        wait_for(lambda: "held" in (tmp_path / "log").read_text())
        process.terminate()
        assert stalled.getresponse().status == 503
        process.send_signal(signal.SIGUSR1)
        assert whole.getresponse().status == 200
        assert process.wait(25) == 0  # a stalled caller's own limits are 30 and 60 s
        link.abort()
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_a_study_goes_from_orthanc_and_its_three_objects_come_back(tmp_path):
    binary, dicom_port, http_port = program("Orthanc"), free_port(), free_port()
    options = (
        "--send",
        f"ORTHANC@127.0.0.1:{dicom_port}",
        "--objects",
        "sr,key-image,measurements",
        "--http-port",
        0,
    )
    with listen(tmp_path, *options, "--allow", "ORTHANC", ports=2) as (_, port, page_port):
        # Debian's release cannot bind to one address, so it is told to answer loopback alone.
        settings = {
            "HttpPort": http_port,
            "RemoteAccessAllowed": False,
            "DicomPort": dicom_port,
            "DicomAlwaysAllowEcho": False,
            "DicomAlwaysAllowStore": False,
            "DicomCheckModalityHost": True,
            "DicomModalities": {"kgrrg": ["KGRRG", "127.0.0.1", port]},
            "StorageDirectory": str(tmp_path / "orthanc"),
        }
        (tmp_path / "orthanc.json").write_text(json.dumps(settings))
        with (
            subprocess.Popen([binary, tmp_path / "orthanc.json"]) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{http_port}", timeout=60) as orthanc,
        ):

            def is_up():
                with suppress(httpx.TransportError):
                    return orthanc.get("/system").is_success

            try:
                wait_for(is_up)
                study = orthanc.post("/instances", content=REAL_CHEST.read_bytes()).json()["ParentStudy"]
                orthanc.post("/modalities/kgrrg/echo").raise_for_status()
                orthanc.post("/modalities/kgrrg/store", content=study).raise_for_status()
                wait_for(lambda: len(orthanc.get(f"/studies/{study}/instances").json()) == 4)
                urls = [
                    f"/instances/{each['ID']}" for each in orthanc.get(f"/studies/{study}/instances").json()
                ]
                files = {url: pydicom.dcmread(io.BytesIO(orthanc.get(f"{url}/file").content)) for url in urls}
                by_series = {each.SeriesNumber: url for url, each in files.items()}
                sr, key, measurements = (files[by_series[number]] for number in (9001, 9002, 9003))
                assert (sr.VerificationFlag, "Opacity" in str(sr)) == ("UNVERIFIED", True)
                assert measurements.ContentTemplateSequence[0].TemplateIdentifier == "1500"
                rendered = Image.open(io.BytesIO(orthanc.get(f"{by_series[9002]}/preview").content))
                assert np.array_equal(rendered, key.pixel_array)

                form = {"files": {"files": REAL_CHEST.read_bytes()}, "data": {"text": "Lung masses."}}
                saved = httpx.post(f"http://127.0.0.1:{page_port}/v1/review?format=sr", timeout=60, **form)
                assert orthanc.post("/instances", content=saved.content).json()["ParentStudy"] == study

                # A routing rule sends the study again, and now with our objects in it.
                orthanc.post("/modalities/kgrrg/store", content=study).raise_for_status()
                wait_for(lambda: next(spooled_studies(tmp_path / "spool")).status == "drafted")
                assert [
                    (each.image_count, each.report_uids) for each in spooled_studies(tmp_path / "spool")
                ] == [(1, (sr.SOPInstanceUID,))]
            finally:
                process.kill()
