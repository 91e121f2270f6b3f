"""What the benchmarks share: taking turns, summaries, and their command line."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

Item = TypeVar("Item")

#: Without -P, a checkout that a benchmark is run from would be timed in place of what is installed.
KGRRG = (sys.executable, "-P", "-m", "kgrrg.cli")

# PyTorch's, BLAS's and CTranslate2's threads spin on after their work, and would slow the next in turn.
_SETTLE_SECONDS = 0.25


def take_turns(
    contenders: Mapping[str, Callable[[Item], object]], items: Sequence[Item], turn: int = 1
) -> dict[str, list[float]]:
    """Milliseconds for each item. Each contender does `turn` items in its turn, so a busy spell slows all."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for work in contenders.values():
        work(items[0])
    for start in tqdm(range(0, len(items), turn), disable=None, leave=False):
        for name, work in contenders.items():
            time.sleep(_SETTLE_SECONDS)
            for item in items[start : start + turn]:
                started = time.perf_counter()
                work(item)
                times[name].append(1000 * (time.perf_counter() - started))
    return times


def spread(times: Sequence[float]) -> dict[str, float]:
    """The median and the 95th percentile."""
    median, high = np.percentile(times, [50, 95]).round(2).tolist()
    return {"median": median, "p95": high}


def ratio(slower: Sequence[float], faster: Sequence[float]) -> float:
    """Of the medians."""
    return round(float(np.median(slower) / np.median(faster)), 2)


def arguments(description: str | None, needs_data: bool = False) -> argparse.ArgumentParser:
    """A parser with the options that every benchmark has."""
    parser = argparse.ArgumentParser(description=description)
    if needs_data:
        parser.add_argument("--data", type=Path, required=True, help="the Indiana collection's folder")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    return parser


def show(result: Mapping[str, Any], as_json: bool, indent: str = "") -> None:
    """Print nested results."""
    if as_json:
        print(json.dumps(result))
        return
    for name, value in result.items():
        if not isinstance(value, Mapping):
            print(f"{indent}{name}: {value}")
        elif set(value) == {"median", "p95"}:
            print(f"{indent}{name}: {value['median']} (95%: {value['p95']})")
        else:
            print(f"{indent}{name}")
            show(value, as_json, indent + "  ")
