"""How fast this machine drafts. The result names no file and no patient."""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from kgrrg_sdk.bundle.contents import exported_default
from kgrrg_sdk.errors import InputError, KgrrgError
from kgrrg_sdk.report import Report, Style
from kgrrg_sdk.reporter import Reporter
from kgrrg_sdk.runtime.choice import GPU_DEVICES
from kgrrg_sdk.studies.discovery import find_studies
from kgrrg_sdk.studies.files import StudyFiles

_BATCH_SIZES, _WARM_UP = (1, 2, 4, 8), 2
_FULL_SIZE = 3000, 2500
# A child of this large process would inherit its peak, so a small one starts the command.
_TIMER = """
import os, subprocess, sys, time
start = time.perf_counter()
if subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL):
    sys.exit(1)
print(time.perf_counter() - start)
if os.name == "posix":
    import resource
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


@dataclass(frozen=True)
class Benchmark:
    """`docs/performance.md` explains each name."""

    model: str
    device: str
    device_reason: str
    data: str
    studies: int
    latency_ms: dict[str, float]
    stages_ms: dict[str, dict[str, float]]
    studies_per_second: float
    studies_per_second_by_batch_size: dict[int, float]
    cold_start_ms: float
    peak_memory_mb: float | None
    parity: dict[str, float] | None

    def as_text(self) -> str:
        """A table for people."""
        stages = {"One study": self.latency_ms} | {f"  {name}": own for name, own in self.stages_ms.items()}
        rows = {
            name: f"{own['p50']:8.1f} ms, and {own['p95']:.1f} at the 95th percentile"
            for name, own in stages.items()
        }
        rows["A folder"] = f"{self.studies_per_second:8.1f} studies a second"
        rows |= {
            f"  in batches of {n}": f"{rate:8.1f}"
            for n, rate in self.studies_per_second_by_batch_size.items()
        }
        rows["Cold start"] = f"{self.cold_start_ms:8.0f} ms"
        rows["Peak memory"] = (
            f"{self.peak_memory_mb:8.0f} MB" if self.peak_memory_mb else "not measured on Windows"
        )
        rows |= {
            name.replace("_", " ").capitalize(): f"{value:8.3f} beside the CPU"
            for name, value in (self.parity or {}).items()
        }
        lines = (f"{name:<24}{value}" for name, value in rows.items())
        title = f"{self.model} on {self.device} ({self.device_reason}): {self.studies} drafts of {self.data}"
        return "\n".join([title, *lines])


def run_benchmark(
    paths: Sequence[Path], count: int, model: Path | None, device: str, threads: int | None
) -> Benchmark:
    """Draft `count` of the studies in `paths`, or a synthetic one. If there are fewer, they are drafted again."""
    # A forced plain draft denies nothing, and so would leave the decoder untimed.
    style: Style = "plain" if paths else "free"
    with tempfile.TemporaryDirectory() as folder:
        usable = _usable(paths or [_synthetic(Path(folder))], count, model, force=not paths)
        options = {"device": device, "style": style, "model": model, "threads": threads}
        command = [sys.executable, "-P", "-m", "kgrrg.cli", "generate", "--force"]
        command += (f"--{name}={value}" for name, value in options.items() if value)
        # First, since a card in exclusive mode admits one process. The first run may have engines to build.
        seconds, peak = [measure_process([*command, "--", *usable[0].paths]) for _ in range(2)][-1]
        reporter, studies = (
            Reporter(model, device, threads=threads, style=style),
            list(islice(cycle(usable), count)),
        )
        timed = [_timed(reporter, study) for study in studies[:_WARM_UP] + studies][-count:]
        reports = [report for report, _ in timed]
        sizes = [size for size in _BATCH_SIZES if size <= count]
        rates = {size: throughput(reporter, studies, size)[0] for size in (None, *sizes)}
        near = None
        if reporter.device != "cpu":
            same = model or (exported_default("fp16") if reporter.device in GPU_DEVICES else None)
            with Reporter(same, "cpu", style=style) as cpu:
                near = parity(reports[: len(usable)], [cpu.generate(own.paths, force=True) for own in usable])
    return Benchmark(
        reporter.model,
        reporter.device,
        reporter.device_reason,
        f"{len(usable)} of your studies"
        if paths
        else "a synthetic study of two full-size DICOM files, in the free style",
        count,
        _spread([milliseconds for _, milliseconds in timed]),
        {stage: times for stage, times in stage_times(reports).items() if stage != "total"},
        rates[None],
        {size: rates[size] for size in sizes},
        round(1000 * seconds),
        peak,
        near,
    )


def stage_times(reports: Sequence[Report]) -> dict[str, dict[str, float]]:
    """The median and the 95th percentile of each, in milliseconds."""
    return {
        stage: _spread([own.timings_ms.get(stage, 0) for own in reports]) for stage in reports[0].timings_ms
    }


def throughput(
    reporter: Reporter, studies: Sequence[StudyFiles], batch_size: int | None
) -> tuple[float, list[Report]]:
    """Studies a second from their files, and their drafts."""
    list(reporter.generate_all(studies[: 2 * _WARM_UP], force=True, batch_size=batch_size))
    start = time.perf_counter()
    reports = [
        own.report for own in reporter.generate_all(studies, force=True, batch_size=batch_size) if own.report
    ]
    if len(reports) < len(studies):
        raise KgrrgError("a study that was drafted alone failed in a batch; `kgrrg generate` says why")
    return round(len(studies) / (time.perf_counter() - start), 1), reports


def parity(reports: Sequence[Report], expected: Sequence[Report]) -> dict[str, float]:
    """The shares of texts and of calls that are the same, and the largest gap between two probabilities."""
    pairs = list(zip(reports, expected, strict=True))
    findings = [pair for own, other in pairs for pair in zip(own.findings, other.findings, strict=True)]
    return {
        "same_text": float(np.mean([own.text == other.text for own, other in pairs])),
        "same_call": float(np.mean([own.call == other.call for own, other in findings])),
        "probability_gap": float(
            np.max([abs((a.probability or 0) - (b.probability or 0)) for a, b in findings])
        ),
    }


def measure_process(command: Sequence[str | Path]) -> tuple[float, int | None]:
    """Its seconds, and except on Windows its peak megabytes."""
    result = subprocess.run([sys.executable, "-c", _TIMER, *command], capture_output=True, text=True)
    if result.returncode:
        told = result.stderr.strip().rpartition("\n")[2]
        raise KgrrgError(told.removeprefix("error: ") or "the timed process died")
    seconds, *peak = map(float, result.stdout.split())
    return seconds, round(peak[0] / 1e6) if peak else None


def _usable(paths: Sequence[Path], count: int, model: Path | None, force: bool) -> list[StudyFiles]:
    found = (own for own in find_studies(paths) if isinstance(own, StudyFiles))
    with Reporter(model, "cpu") as reporter:
        usable = list(islice((own for own in found if reporter.attempt(own, force=force).report), count))
    if not usable:
        raise InputError("none of these files can be drafted; `kgrrg generate` says why")
    return usable


def _timed(reporter: Reporter, study: StudyFiles) -> tuple[Report, float]:
    start = time.perf_counter()
    return reporter.generate(study.paths, force=True), 1000 * (time.perf_counter() - start)


def _spread(times: Sequence[float]) -> dict[str, float]:
    return dict(zip(("p50", "p95"), np.percentile(times, [50, 95]).round(2).tolist(), strict=True))


def _synthetic(folder: Path) -> Path:
    """Dark lungs in a bright body, with ribs and noise. It is for timing, and the gate need not believe it."""
    down, across = np.ogrid[-1 : 1 : _FULL_SIZE[0] * 1j, -1 : 1 : _FULL_SIZE[1] * 1j]
    study, noise = uid.generate_uid(), np.random.default_rng(0)
    for view, offset, width in (("PA", 0.42, 0.3), ("LL", 0, 0.55)):
        lungs = np.exp(-np.square(((abs(across) - offset) / width) ** 2 + ((down + 0.1) / 0.6) ** 2))
        grey = (3200 - 2200 * lungs + 200 * lungs * np.sin(12 * math.pi * down)) * (1 - across**8)
        dataset = Dataset()
        dataset.SOPClassUID, dataset.Modality = uid.ComputedRadiographyImageStorage, "CR"
        dataset.StudyInstanceUID, dataset.ViewPosition = study, view
        dataset.set_pixel_data(
            grey.astype(np.uint16) + noise.integers(20, size=_FULL_SIZE, dtype=np.uint16), "MONOCHROME2", 12
        )
        dataset.save_as(folder / f"{view}.dcm", enforce_file_format=True)
    return folder
