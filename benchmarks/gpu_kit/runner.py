"""Run every part that this machine allows, and write one record. It needs no installed package.

Each part has a process of its own, since a fault on a GPU can leave CUDA unusable until the process ends.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gpu_kit.wheels import installed_version, unpack_wheels

#: In order. Each `DEVICE-PRECISION` drafts the same studies, and the first of those is the reference.
#: The shipped backends come before their stand-in, so that it cannot use up their time.
PARTS = (
    "card",
    "driver",
    "bundles",
    "cpu-fp16",
    "tensorrt-fp16",
    "cuda-fp16",
    "torch-fp16",
    "torch-fp16-uncaptured",
    "cpu-int8",
)
REHEARSAL = (
    "This is a rehearsal: no GPU was used. A test double stood in for the CUDA driver, and the graphs ran on "
    "the CPU. The times say nothing about any GPU."
)
_SHIPPED = ("tensorrt", "cuda")
_ALWAYS = ("card", "bundles", "cpu-fp32", "cpu-fp16")
_LIBRARIES = ("torch", "onnx", "onnxruntime", "onnxruntime-gpu", "cuda-bindings", "tensorrt", "tensorrt-rtx")
_MOST_OF_THE_TIME = 0.4  # for one part, so that a hang leaves time for others


def main(kit: Path) -> int:
    """The exit status is 1 if a part failed, and else 3 if no shipped backend was proved, outside a rehearsal."""
    options = _options()
    deadline = time.monotonic() + 60 * options.minutes
    record: dict[str, Any] = {
        "rehearsal": options.rehearse and REHEARSAL,
        "drafted_on_a_gpu": False,
        "proved": [],
        "not_proved": dict.fromkeys(_SHIPPED, "the run ended before it"),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "kit": json.loads((kit / "kit.json").read_text()),
        "model": options.model and str(options.model),
        "card": None,
        "skipped": {},
        "failed": {},
    }
    if options.rehearse:
        print(REHEARSAL)
    if (python := record["kit"]["for_python"]) != "{}.{}".format(*sys.version_info):
        print(
            f"The kit's wheels are for Python {python}. If one is needed here, make it again with --python."
        )
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="kgrrg-kit-") as name:
        work = Path(name)
        unpacked = unpack_wheels(kit / "wheels", work / "site")
        record |= {"machine": _machine() | {"from_the_kit": unpacked}, "parts": {}}
        for part in options.all_parts:
            seconds = min(deadline - time.monotonic(), 60 * options.minutes * _MOST_OF_THE_TIME)
            if part not in (*_ALWAYS, *options.parts):
                result = {"status": "skipped", "reason": "it is not among --parts"}
            elif seconds <= 0:
                result = {"status": "skipped", "reason": "the time ran out; give more --minutes"}
            else:
                result = _run_part(part, kit, work, options, seconds)
            _add(record, part, result)
            # After each part, so that a run which is killed still leaves a record.
            options.output.write_text(json.dumps(record, indent=1) + "\n")
    print(*_verdict(record), f"The record is {options.output}", sep="\n")
    return 1 if record["failed"] else 0 if record["proved"] or options.rehearse else 3


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Check kgrrg on this machine's GPU, and write a JSON record."
    )
    add = parser.add_argument
    add("--output", type=Path, default=Path("gpu-record.json"), help="default: %(default)s")
    add("--model", type=Path, help="your own fp16 or fp32 bundle; default: the packaged model")
    add("--data", type=Path, help="a folder of your own studies; default: variants of one public radiograph")
    add("--studies", type=_positive, help="how many to draft; default: 64, or 4 in a rehearsal")
    add("--batch-sizes", type=_positive, nargs="+", help="default: 1 2 4 8, or 1 4 in a rehearsal")
    add("--parts", nargs="+", metavar="PART", help=f"of: {' '.join(PARTS)}")
    add("--minutes", type=float, default=9, help="the limit for the whole run; default: %(default)s")
    add("--rehearse", action="store_true", help="run on a test double, on a machine without a GPU")
    options = parser.parse_args()
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    try:
        options.all_parts = _parts_for(options.model) if options.model else PARTS
    except ValueError as error:
        parser.error(str(error))
    options.parts = options.parts or options.all_parts
    if unknown := [part for part in options.parts if part not in options.all_parts]:
        parser.error(f"there is no part {unknown[0]}; choose from: {' '.join(options.all_parts)}")
    options.studies = options.studies or (4 if options.rehearse else 64)
    options.batch_sizes = options.batch_sizes or ([1, 4] if options.rehearse else [1, 2, 4, 8])
    return options


def _parts_for(model: Path) -> tuple[str, ...]:
    """A site's bundle has one precision, so it runs once on each device."""
    try:
        precision = json.loads((model / "manifest.json").read_bytes())["content"]["precision"]
    except (OSError, ValueError, LookupError, TypeError):
        raise ValueError(f"{model} is not a bundle; give a folder that `kgrrg export` made") from None
    if precision not in ("fp16", "fp32"):
        raise ValueError(f"the bundle {model} is {precision}, for the CPU; export its checkpoint with --fp16")
    named = (part.replace("fp16", precision) for part in PARTS)
    return tuple(part for part in named if part != "cpu-int8")


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _machine() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "installed": {name: installed_version(name) for name in _LIBRARIES},
    }


def _run_part(
    part: str, kit: Path, work: Path, options: argparse.Namespace, seconds: float
) -> dict[str, Any]:
    job = {name: getattr(options, name) for name in ("model", "data", "studies", "batch_sizes", "rehearse")}
    job |= {"part": part, "kit": kit, "work": work}
    paths = [kit / "lib", work / "site", *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "XDG_CACHE_HOME": str(work / "cache"),  # so that engines are built afresh, and none is left
    }
    command = [
        sys.executable,
        "-P",
        "-X",
        "faulthandler",
        "-m",
        "gpu_kit.parts",
        json.dumps(job, default=str),
    ]
    started, saved, log = time.monotonic(), work / f"{part}.json", work / f"{part}.log"
    with log.open("wb") as file:
        try:
            ended = subprocess.run(command, stdout=file, stderr=file, env=environment, timeout=seconds)
            fault = ended.returncode and f"its process ended with status {ended.returncode}"
        except subprocess.TimeoutExpired:
            fault = f"it was stopped after {seconds:.0f} s"
    result: dict[str, Any] = json.loads(saved.read_text()) if saved.exists() else {}
    if fault:
        result |= {"status": "failed", "reason": result.get("reason") or fault}
    if result["status"] == "failed":
        result["log"] = log.read_text(errors="replace").splitlines()[-60:]
    return result | {"seconds": round(time.monotonic() - started, 1)}


def _add(record: dict[str, Any], part: str, result: dict[str, Any]) -> None:
    record["parts"][part] = result
    record["card"] = result.pop("card", record["card"])
    if (status := result["status"]) != "passed":
        record[status][part] = result["reason"]
    if "parity" in result and not (part.startswith("cpu") or record["rehearsal"]):
        record["drafted_on_a_gpu"] = True
    if (device := part.split("-")[0]) in _SHIPPED:
        if status == "passed" and result["parity"]:
            record["proved"].append(device)
            del record["not_proved"][device]
        else:
            record["not_proved"][device] = result.get("reason", "the CPU gave no drafts to compare with")
    print(f"{status:<8} {part:<22} {result.get('reason', '')}".rstrip(), flush=True)


def _verdict(record: dict[str, Any]) -> list[str]:
    lines = [f"Not proved: {device}, since {reason}" for device, reason in record["not_proved"].items()]
    if record["proved"]:
        return [*lines, f"Proved on this GPU: {' and '.join(record['proved'])}."]
    if not record["drafted_on_a_gpu"]:
        return [*lines, "No GPU drafted, so no shipped backend was proved."]
    drafted = [part for part, result in record["parts"].items() if "parity" in result]
    stand_in = not any(part.startswith(_SHIPPED) for part in drafted)
    return [
        *lines,
        "No shipped backend was proved." + stand_in * " Only the PyTorch stand-in drafted on the GPU.",
    ]
