"""A folder beside a loop, a cold start beside its imports, and memory as a folder grows. Linux only.

It needs no torch and no data. With --data, it times that collection's two-view test studies.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kgrrg_sdk import Reporter, StudyFiles, find_studies
from kgrrg_sdk.console.benchmark import measure_process
from radiographs import FULL_SIZE, chest, write_studies
from timing import KGRRG, arguments, ratio, show, spread, take_turns

STUDIES, BATCH = 120, 20


def throughput(reporter: Reporter, studies: Sequence[StudyFiles]) -> dict[str, float]:
    contenders = {
        "loop": lambda batch: [reporter.generate(study.paths, force=True) for study in batch],
        "generate_all": lambda batch: list(reporter.generate_all(batch, force=True)),
    }
    times = take_turns(contenders, [studies] * 5)
    rates = {
        f"{name}_studies_a_second": round(1000 * len(studies) / spread(ms)["median"], 1)
        for name, ms in times.items()
    }
    return rates | {"speedup_over_loop": ratio(times["loop"], times["generate_all"])}


def cold_start(command: Sequence[str | Path]) -> dict[str, Any]:
    commands = {"kgrrg": command, "imports": [sys.executable, "-c", "import pydicom, onnxruntime"]}
    quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    times = take_turns(
        {
            name: lambda _, line=line: subprocess.run(line, check=True, capture_output=True, env=quiet)
            for name, line in commands.items()
        },
        range(21),
    )
    spreads = {name: spread(values) for name, values in times.items()}
    return {"ms": spreads, "times_the_imports": ratio(times["kgrrg"], times["imports"])}


def small_studies(data: Path | None, folder: Path) -> list[StudyFiles]:
    if data:
        from kgrrg.trainer.data.iu import load_iu

        views = [study.views for study in load_iu(data).split("test") if len(study.views) == 2]
        return [StudyFiles(tuple(map(str, paths)), None) for paths in views[:STUDIES]]
    write_studies(folder, chest((256, 256)), STUDIES, images=2)
    return [item for item in find_studies(folder) if isinstance(item, StudyFiles)]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--data", type=Path, help="the Indiana collection's folder")
    options = parser.parse_args()
    reporter = Reporter(options.model, options.device, threads=options.threads)
    command = [*KGRRG, "generate", "--device", reporter.device]
    command += ["--threads", str(options.threads), *(["--model", options.model] if options.model else [])]
    result: dict[str, Any] = {
        "device": reporter.device,
        "why": reporter.device_reason,
        "threads": options.threads,
    }

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        studies = small_studies(options.data, folder / "small")
        result["small_files"] = throughput(reporter, studies[:60])

        write_studies(folder / "one", chest(FULL_SIZE), 1, images=2)
        write_studies(folder / "batch", chest(FULL_SIZE), BATCH)
        large = [item for item in find_studies(folder / "batch") if isinstance(item, StudyFiles)]
        result["full_size_files"] = throughput(reporter, large)
        result["cold_start"] = cold_start([*command, large[0].paths[0]])
        write_studies(folder / "tenfold", chest(FULL_SIZE), 10 * BATCH)
        batches = {"one_study": "one", f"{BATCH}_studies": "batch", f"{10 * BATCH}_studies": "tenfold"}
        result["peak_host_mb"] = {
            key: measure_process([*command, folder / part])[1] for key, part in batches.items()
        }
    show(result, options.json)


if __name__ == "__main__":
    main()
