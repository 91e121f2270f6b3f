"""Run `kgrrg generate --output` on a folder of many studies, and watch its memory. Linux only."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from radiographs import chest, write_studies
from timing import KGRRG


def run(studies: Path, drafts: Path) -> tuple[float, list[tuple[int, int]]]:
    """The seconds taken, and samples of (drafts written, resident megabytes)."""
    started, samples = time.perf_counter(), []
    process = subprocess.Popen([*KGRRG, "generate", studies, "--output", drafts])
    while process.poll() is None:
        if resident := re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            samples.append((sum(1 for _ in drafts.glob("*.txt")), int(resident[1]) // 1024))
        time.sleep(2)
    if process.returncode:
        sys.exit("kgrrg generate failed")
    return time.perf_counter() - started, samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=10_000)
    count = parser.parse_args().studies
    with tempfile.TemporaryDirectory() as studies, tempfile.TemporaryDirectory() as drafts:
        write_studies(Path(studies), chest((256, 256)), count)
        seconds, samples = run(Path(studies), Path(drafts))
        for share in (0.01, 0.1, 0.5, 1):
            written, megabytes = min(samples, key=lambda sample: abs(sample[0] - share * count))
            print(f"{megabytes} MB resident after {written} studies")
        print(f"{seconds:.0f} s in all; a rerun takes {run(Path(studies), Path(drafts))[0]:.0f} s")


if __name__ == "__main__":
    main()
