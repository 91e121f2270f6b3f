"""`kgrrg serve`, over real sockets and in a real browser, and the embedding guide's examples."""

import http.client
import io
import os
import ssl
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import httpx
import pydicom
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from commands import run
from dicom_files import REAL_CHEST, dicom_bytes, save_dicom, twelve_bit
from kgrrg_sdk.services import WebSettings, create_app
from machine import program
from peers import service, wait_for

pytestmark = pytest.mark.xdist_group("browser")

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
CHEST = REAL_CHEST.read_bytes()
TOKEN = "open-sesame"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    options = ("--port", 0, "--max-upload-mb", 2, "--queue", 2)
    with service(tmp_path_factory.mktemp("open") / "log", "serve", *options) as (_, port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def guarded_url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "token").write_text(f"{TOKEN}\r\n", "utf-8-sig")  # as Notepad saves it
    with service(folder / "log", "serve", "--port", 0, "--token-file", folder / "token") as (_, port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def client(url):
    with httpx.Client(base_url=url, timeout=60) as client:
        yield client


def metric(url, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
    return sum(
        s.value for family in families for s in family.samples if s.name == name and s.labels == labels
    )


def test_a_study_comes_back_in_each_format(client, reporter, url):
    report, before = reporter.generate(CHEST), metric(url, "kgrrg_studies_total", status="ok")
    kinds = {
        "json": "application/json",
        "text": "text/plain",
        "sr": "application/dicom",
        "fhir": "application/fhir+json",
        "html": "text/html",
    }
    for form, kind in kinds.items():
        answer = client.post("/v1/reports", params={"format": form}, content=CHEST)
        assert (answer.status_code, answer.headers["content-type"].split(";")[0]) == (200, kind)
        assert report.impression.split(".")[0].encode() in answer.content
    assert metric(url, "kgrrg_studies_total", status="ok") == before + 5
    assert client.get("/health").json()["bundle_hash"] == reporter.bundle_hash


def test_a_form_holds_the_views_and_openapi_describes_the_answer(client, chest):
    views = [("files", ("../name.dcm", dicom_bytes(twelve_bit(chest)))) for _ in range(2)]
    answer = client.post("/v1/reports", files=views).json()
    assert (answer["status"], answer["sources"]) == ("ok", ["<image 1>", "<image 2>"])
    described = client.get("/openapi.json").json()
    assert described["components"]["schemas"]["StudyResult"]["properties"].keys() == answer.keys()
    assert {"200", "413", "422", "429"} <= described["paths"]["/v1/reports"]["post"]["responses"].keys()


def test_bad_input_gets_its_reason(client, chest):
    ct, form = (
        dicom_bytes(twelve_bit(chest), Modality="CT"),
        {"Content-Type": "multipart/form-data; boundary=x"},
    )
    cut_short = b'--x\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n'
    for request, code, words in [
        ({"content": b"hello", "params": {"format": "sr"}}, 422, "not a DICOM"),
        ({"content": ct}, 422, "Modality is CT"),
        ({"content": b""}, 400, "send one image"),
        ({"content": b"junk", "headers": form}, 400, "the form"),
        ({"content": cut_short + CHEST + b"\r\n" + cut_short + CHEST[:99], "headers": form}, 400, "the form"),
        ({"files": {"files": CHEST}, "data": {"format": "sr"}}, 400, "options go in the query"),
        ({"content": CHEST, "params": {"beam": 99}}, 400, "beam"),
        ({"content": CHEST, "params": {"format": "pdf"}}, 400, "format"),
        ({"content": CHEST, "params": {"fromat": "sr"}}, 400, "takes only"),
        ({"content": bytes(2_000_001)}, 413, "2,000,000"),
        ({"content": iter([bytes(1_000_000)] * 3)}, 413, "2,000,000"),
    ]:
        answer = client.post("/v1/reports", **request)
        assert (answer.status_code, words in answer.json()["reason"]) == (code, True), answer.text
    assert client.post("/v1/reports?force=true", content=ct).json()["gate_overridden"]


def test_a_full_queue_gets_429_and_recovers(client, url):
    def stalled():
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        connection.request("POST", "/v1/reports", b"half", {"Content-Length": "8"})
        return closing(connection)

    with stalled(), stalled():
        wait_for(lambda: metric(url, "kgrrg_requests_in_hand") == 2)
        answer = client.post("/v1/reports", content=CHEST)
        assert (answer.status_code, answer.headers["retry-after"], client.get("/health").status_code) == (
            429,
            "1",
            200,
        )
    wait_for(lambda: metric(url, "kgrrg_requests_in_hand") == 0)
    assert client.post("/v1/reports", content=CHEST).is_success


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.test"},
    ],
)
def test_another_site_is_turned_away(client, headers):
    assert client.post("/v1/reports", content=CHEST, headers=headers).status_code == 403


def test_another_site_cannot_call_through_a_browser(url, page, tmp_path):
    other = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=other.serve_forever, daemon=True).start()
    before = metric(url, "kgrrg_draft_seconds_count")
    with other:
        page.goto(f"http://127.0.0.1:{other.server_port}")
        call = "url => fetch(url, {method: 'POST', body: 'x', mode: 'no-cors'}).then(() => 'sent', () => 'failed')"
        assert page.evaluate(call, f"{url}/v1/reports") == "failed"
        other.shutdown()
    assert metric(url, "kgrrg_draft_seconds_count") == before
    page.goto(url)
    assert (page.evaluate(call, f"{url}/v1/reports"), metric(url, "kgrrg_draft_seconds_count")) == (
        "sent",
        before + 1,
    )


def test_a_token_is_checked_and_is_needed_beyond_loopback(guarded_url, monkeypatch):
    for token, code in (("", 401), ("wrong", 401), (TOKEN, 200)):
        headers = {"Authorization": f"Bearer {token}".strip()}
        assert (
            httpx.post(f"{guarded_url}/v1/reports", content=CHEST, headers=headers, timeout=60).status_code
            == code
        )
        assert httpx.get(f"{guarded_url}/metrics", headers=headers).status_code == code
    assert httpx.get(f"{guarded_url}/health").is_success
    result = run("serve", "--host", "0.0.0.0")
    assert (result.exit_code, "KGRRG_TOKEN" in result.stderr) == (2, True)
    monkeypatch.setenv("KGRRG_TOKEN", "")
    assert run("serve").exit_code == 2


def test_a_host_can_mount_it(reporter):
    (host := FastAPI()).mount("/kgrrg", create_app(reporter, WebSettings(token=TOKEN)))
    codes = [
        TestClient(host).get(f"/kgrrg/{path}").status_code for path in ("", "review.js", "health", "metrics")
    ]
    assert codes == [200, 200, 200, 401]


def test_it_serves_over_tls(certificates, tmp_path):
    with service(tmp_path / "log", "serve", "--port", 0, "--tls-cert", certificates / "ours") as (_, port):
        trust = ssl.create_default_context(cafile=certificates / "ours")
        assert httpx.get(f"https://127.0.0.1:{port}/health", verify=trust).is_success


def test_a_form_carries_a_readers_correction(client):
    def post(**fields):
        return client.post("/v1/reports?style=free", files={"files": CHEST}, data=fields)

    line = post(text="Masses.\r\nNo effusion.", indication="Cough").json()
    assert [line[key] for key in ("report", "edited", "indication", "style")] == [
        "Masses.\nNo effusion.",
        True,
        "Cough",
        "free",
    ]
    wrong = ({"text": " "}, {"impression": "x" * 20_001}, {"bundle_hash": "another"})
    assert [post(**fields).status_code for fields in wrong] == [400, 400, 409]


def test_the_python_example(chest, tmp_path):
    save_dicom(tmp_path / "in" / "a.dcm", chest)
    save_dicom(tmp_path / "in" / "b.dcm", 0 * chest, StudyInstanceUID="1.9")
    printed = subprocess.check_output(
        [sys.executable, EXAMPLES / "draft.py", tmp_path / "in", tmp_path], text=True
    )
    drafted, refused = printed.splitlines()
    assert ("Not assessed" in drafted, refused.endswith("the image is blank")) == (True, True)
    assert pydicom.dcmread(tmp_path / "0.dcm").Modality == "SR"


@pytest.mark.parametrize("language", ["C#", "C++"])
def test_the_http_examples(guarded_url, tmp_path, language):
    built = tmp_path / "draft.exe"
    if language == "C#":
        subprocess.run(
            [program("mcs"), "-r:System.Net.Http", f"-out:{built}", EXAMPLES / "Draft.cs"], check=True
        )
        command = [program("mono"), built]
    else:
        program("curl-config")
        subprocess.run(
            [program("g++"), "-Wall", "-Werror", EXAMPLES / "draft.cpp", "-lcurl", "-o", built], check=True
        )
        command = [built]

    def call(image):
        arguments = [*command, guarded_url, tmp_path / "sr.dcm", image]
        return subprocess.run(
            arguments, env=os.environ | {"KGRRG_TOKEN": TOKEN}, capture_output=True, text=True
        )

    refused = call(EXAMPLES / "draft.py")
    assert (refused.returncode, refused.stderr[:3], call(REAL_CHEST).returncode) == (1, "422", 0)
    assert pydicom.dcmread(io.BytesIO((tmp_path / "sr.dcm").read_bytes())).PatientID == "9RG1"
