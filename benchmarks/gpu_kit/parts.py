"""One part of the kit's run, in this process. Each result is saved as it comes, so a crash loses no earlier one.

Libraries are imported by the parts that use them, so that a missing or broken one fails only those.
"""

import json
import logging
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kgrrg_sdk import Report, Reporter
    from kgrrg_sdk.runtime.gpu.driver import Gpu

Results = Iterator[tuple[str, Any]]

_WARM_UP = 2  # studies: one of each number of views
# Rounding may tip a finding over its threshold, and the variants of one film lie close.
_LEAST_SAME_TEXT, _WIDEST_GAP = 0.9, 0.02
_COPY_BYTES = 2**24


class SkippedError(Exception):
    """The machine lacks what a part needs."""


class WrongResultError(Exception):
    """A part ran, and its result is wrong."""


@dataclass(frozen=True)
class Job:
    """The runner's options, and its folders."""

    part: str
    kit: str
    work: str
    model: str | None
    data: str | None
    studies: int
    batch_sizes: list[int]
    rehearse: bool

    def path(self, name: str) -> Path:
        return Path(self.work, name)

    def bundle(self, precision: str) -> Path | None:
        """The site's own, or the packaged model in that precision."""
        if self.model:
            return Path(self.model)
        return None if precision == "int8" else self.path(precision)


def card(job: Job) -> Results:
    """What the driver says of the GPU."""
    gpu = _gpu(job)
    found: dict[str, Any] = {
        "name": gpu.name,
        "compute_capability": f"{gpu.capability // 10}.{gpu.capability % 10}",
        "cuda_version": ".".join(map(str, gpu.cuda_version)),
    }
    yield "card", found
    if tool := shutil.which("nvidia-smi"):
        query = [tool, "--query-gpu=name,driver_version,memory.total,memory.used", "--format=csv"]
        listing = subprocess.run(query, capture_output=True, text=True).stdout
        yield "card", found | {"nvidia_smi": listing.splitlines()}


def driver(job: Job) -> Results:
    """The SDK's memory, copies and CUDA graphs by themselves, with no library that runs kernels."""
    import numpy as np

    from kgrrg_sdk.runtime.gpu.driver import Cuda

    _gpu(job)
    cuda = Cuda()
    with cuda.current():
        first, second = cuda.allocate(_COPY_BYTES), cuda.allocate(_COPY_BYTES)
        sent, received = cuda.allocate_pinned(_COPY_BYTES), cuda.allocate_pinned(_COPY_BYTES)

        def enqueue() -> None:
            cuda.upload(first, sent)
            cuda.copy(second, first, _COPY_BYTES)
            cuda.clear(second, 256)
            cuda.download(received, second)

        for seed, way in enumerate(("stream", "cuda_graph")):
            graph = cuda.capture(enqueue) if way == "cuda_graph" else None
            sent[:] = np.random.default_rng(seed).integers(1, 256, _COPY_BYTES, np.uint8)
            started = time.perf_counter()
            if graph is None:
                enqueue()
            else:
                cuda.replay(graph)
            cuda.synchronise()
            yield f"16_mib_there_and_back_by_{way}_ms", round(1000 * (time.perf_counter() - started), 2)
            if received[:256].any() or not np.array_equal(received[256:], sent[256:]):
                raise WrongResultError(f"the bytes that came back by {way} are not those that were sent")
    cuda.close()


def bundles(job: Job) -> Results:
    """Make the packaged model's fp16 bundle, unless the site gave its own, and choose the studies."""
    from gpu_kit.studies import own_studies, variants
    from kgrrg_sdk.bundle.contents import BUNDLE, Bundle
    from kgrrg_sdk.bundle.packaged import fill_for_gpu

    if not job.model:
        with BUNDLE.create(job.path("fp16")) as folder:
            fill_for_gpu(folder)
    bundle = Bundle(Path(job.model or job.path("fp16")))
    yield "model", {"name": bundle.model.name, "checkpoint_hash": bundle.manifest.checkpoint_hash}
    if job.data:
        studies = own_studies(Path(job.data), job.studies, job.model)
    else:
        studies = variants(Path(job.kit, "chest.png"), job.path("images"), job.studies)
    job.path("studies.json").write_text(json.dumps([study.paths for study in studies]))
    yield "studies", len(studies)
    yield "made_of", "the site's own files" if job.data else "variants of one public radiograph, at 512 px"


def drafting(job: Job) -> Results:
    """Draft the studies on one device, one by one and then in batches."""
    device, precision, *uncaptured = job.part.split("-")
    if device != "cpu":
        _require_device(job, device)
    if not job.path("studies.json").exists():
        raise SkippedError("the part `bundles` failed")
    from kgrrg_sdk import StudyFiles
    from kgrrg_sdk.console.benchmark import stage_times, throughput
    from kgrrg_sdk.formats import from_json, to_json
    from kgrrg_sdk.runtime.interface import MOST_STUDIES

    studies = [StudyFiles(tuple(paths), None) for paths in json.loads(job.path("studies.json").read_text())]
    started = time.perf_counter()
    reporter = _open(job, device, job.bundle(precision), not uncaptured)
    yield "opened", {"seconds": round(time.perf_counter() - started, 1), "reason": reporter.device_reason}

    warm_up = [] if job.rehearse else studies[:_WARM_UP]
    reports = [reporter.generate(study.paths, force=True) for study in warm_up + studies][len(warm_up) :]
    yield "distinct_texts", len({report.text for report in reports})
    yield "two_view_studies", sum(len(report.views) == 2 for report in reports)
    compared = {
        other: judged_parity(reports, list(map(from_json, saved.read_text().splitlines())))
        for other in ("cpu-fp32", "cpu-fp16")
        if (saved := job.path(f"{other}.drafts")).exists()
    }
    if all(result["within_limits"] for result in compared.values()):  # or later parts would fail by its fault
        job.path(f"{job.part}.drafts").write_text("\n".join(map(to_json, reports)))
    yield "parity", compared
    yield "latency_ms", stage_times(reports)

    rates: dict[int, dict[str, Any]] = {}
    for size in job.batch_sizes:
        rate, batched = throughput(reporter, studies, size)
        rates[size] = {"studies_a_second": rate, "against_one_by_one": judged_parity(batched, reports)}
        if device != "cpu" and size > MOST_STUDIES:
            rates[size]["note"] = f"the card takes these {MOST_STUDIES} at a time"
        yield "throughput_by_batch_size", rates
    # Int8 is here for its speed, as the packaged way to do without a GPU. It rounds more than these limits allow.
    judged = compared | {f"batches of {size}": rate["against_one_by_one"] for size, rate in rates.items()}
    apart = [name for name, result in judged.items() if not result["within_limits"]]
    if apart and precision != "int8":
        raise WrongResultError(f"its drafts are too far from those of {', and '.join(apart)}")


def judged_parity(reports: Sequence["Report"], expected: Sequence["Report"]) -> dict[str, Any]:
    """How near they are, and whether that is near enough."""
    from kgrrg_sdk.console.benchmark import parity

    near = parity(reports, expected)
    return near | {
        "within_limits": near["same_text"] >= _LEAST_SAME_TEXT and near["probability_gap"] <= _WIDEST_GAP
    }


def _gpu(job: Job) -> "Gpu":
    from kgrrg_sdk import DeviceError
    from kgrrg_sdk.runtime.gpu.driver import find_gpu

    if job.rehearse:
        from gpu_kit.rehearsal import install_double

        install_double()
    try:
        return find_gpu()
    except DeviceError as error:
        raise SkippedError(str(error)) from None


def _require_device(job: Job, device: str) -> None:
    from kgrrg_sdk.runtime.choice import is_installed

    library = {"cuda": "onnxruntime-gpu", "tensorrt": "TensorRT", "torch": "PyTorch"}[device]
    if not (find_spec("torch") if device == "torch" else is_installed(device)):
        raise SkippedError(f"{library} is not installed")
    if job.rehearse and device != "torch":
        raise SkippedError(f"a rehearsal has no stand-in for {library}")
    _gpu(job)
    if device == "torch" and not job.rehearse:
        import torch

        if not torch.cuda.is_available():
            raise SkippedError(f"PyTorch {torch.__version__} cannot use this GPU or its driver")


def _open(job: Job, device: str, model: Path | None, capture: bool) -> "Reporter":
    from kgrrg_sdk import Reporter

    if device != "torch":
        return Reporter(model, device)
    from unittest import mock

    from gpu_kit.cards import CudaCard, DoubleCard
    from gpu_kit.torch_executor import TorchExecutor, missing_operators
    from kgrrg_sdk.runtime import choice
    from kgrrg_sdk.runtime.gpu import tensorrt_executor

    def executor(bundle: Any, cuda: Any) -> TorchExecutor:
        if job.model and (missing := missing_operators(bundle)):
            raise SkippedError(f"the PyTorch stand-in lacks this bundle's {', '.join(missing)}")
        return TorchExecutor(bundle, DoubleCard(cuda) if job.rehearse else CudaCard(cuda), capture)

    # In TensorRT's place, so that all else is the SDK's own way of opening a GPU, with its self-check.
    with (
        mock.patch.object(tensorrt_executor, "TensorRtExecutor", executor),
        mock.patch.object(choice, "_require_library"),
        mock.patch("kgrrg_sdk.runtime.gpu.library.check_card"),
        mock.patch("kgrrg_sdk.runtime.gpu.engines.EngineStore"),
    ):
        return Reporter(model, "tensorrt")


class _Warnings(logging.Handler):
    """Keeps the SDK's warnings, such as that a CUDA graph could not be recorded."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def main(job: Job) -> None:
    logging.getLogger("kgrrg_sdk").addHandler(warnings := _Warnings())
    result: dict[str, Any] = {"status": "passed"}

    def save() -> None:
        told = {"warnings": warnings.messages} if warnings.messages else {}
        job.path(f"{job.part}.partial").write_text(json.dumps(result | told))
        job.path(f"{job.part}.partial").replace(job.path(f"{job.part}.json"))

    try:
        for name, value in {"card": card, "driver": driver, "bundles": bundles}.get(job.part, drafting)(job):
            result[name] = value
            save()
    except SkippedError as error:
        result |= {"status": "skipped", "reason": str(error)}
    except Exception as error:  # Whatever it is, it belongs in the record.
        traceback.print_exc()
        result |= {"status": "failed", "reason": f"{type(error).__name__}: {error}"}
    save()


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])))
