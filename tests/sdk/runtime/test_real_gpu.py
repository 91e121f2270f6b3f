"""`pytest -m gpu`: parity, latency and throughput on a real card. `-s` shows the speed, unjudged."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gpu_kit.parts import judged_parity
from kgrrg_sdk import Reporter
from kgrrg_sdk.runtime.choice import GPU_DEVICES, is_installed
from machine import has_gpu

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU")]


@pytest.fixture(scope="module", params=GPU_DEVICES)
def on_gpu(request, fp16_bundle):
    if not is_installed(request.param):
        pytest.skip(f"the library for {request.param} is not installed")
    with Reporter(fp16_bundle, request.param) as reporter:
        yield reporter


@pytest.fixture(scope="module")
def studies(chest):
    return [chest[3 * shift :, 2 * shift :] ** (1 + shift / 10) for shift in range(12)]


@pytest.mark.parametrize("beam", [1, 3, 10])
def test_it_drafts_what_the_cpu_does(on_gpu, fp16_bundle, studies, beam):
    on_cpu, alike = Reporter(fp16_bundle, "cpu"), 0
    for study in studies:
        reports = [reporter.generate(study, beam=beam, force=True) for reporter in (on_gpu, on_cpu)]
        np.testing.assert_allclose(*([f.probability for f in r.findings] for r in reports), atol=0.02)
        alike += reports[0].text == reports[1].text
    assert alike >= len(studies) - 1  # rounding may tip one over a threshold


def test_threads_get_the_results_of_a_loop(on_gpu, studies):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(on_gpu.generate, studies)) == list(map(on_gpu.generate, studies))


@pytest.mark.parametrize("batch_size", [3, 8, 12])
def test_batches_get_the_results_of_a_loop(on_gpu, studies, batch_size):
    alone = [on_gpu.generate(study, force=True) for study in studies]
    batched = [outcome.report for outcome in on_gpu.generate_all(studies, force=True, batch_size=batch_size)]
    assert judged_parity(batched, alone)["within_limits"]


def test_the_benchmark_runs(on_gpu, fp16_bundle):
    script = Path(__file__).parents[3] / "benchmarks" / "device.py"
    command = [sys.executable, script, "--device", on_gpu.device, "--model", fp16_bundle, "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    print(json.dumps(result, indent=1))
    assert result["device"] == on_gpu.device
    assert result["parity"]["largest_probability_difference"] <= 0.02
