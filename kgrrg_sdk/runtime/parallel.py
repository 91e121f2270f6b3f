"""Map over threads, in order, with only a few items in hand."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import chain, repeat
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each may hold a full-size image, and past this Python's lock is the limit.
_MOST_WORKERS = 8


def usable_cores() -> int:
    """Those that this process may keep busy, which under `taskset` or a container's quota are not all."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *cpu_quotas(Path("/"))]))


def cpu_quotas(root: Path) -> Iterator[int]:
    """In whole cores, of this process's control groups and of those above them, in version 1 or 2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        # A container may be shown its group's path on the host, and the group itself as the top folder.
        for top in {controllers, "cpu"} if controllers else {""}:
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                limit = " ".join(
                    _text(root / "sys/fs/cgroup" / top / folder / name) for name in files
                ).split()
                if len(limit) == 2 and limit[0].isdigit():  # and not "max" or -1
                    yield int(limit[0]) // int(limit[1])


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "surrogateescape")
    except OSError:
        return ""


def worker_count(threads: int | None = None) -> int:
    """How many workers to read images on: one for each of `threads`, or else of the cores, up to a limit."""
    return min(threads or usable_cores(), _MOST_WORKERS)


def even_sizes(count: int, most: int, workers: int) -> list[int]:
    """Sizes of batches that hold `count` items, and leave no worker idle while another ends a long one."""
    batches = min(count, workers * math.ceil(count / (most * workers)))
    return [len(range(first, count, batches)) for first in range(batches)]


def batches_of(items: Iterable[Item], size: int, first_sizes: Iterable[int] = ()) -> Iterator[list[Item]]:
    """`items` in lists of `first_sizes` and then of `size`, lazily. If `items` raises, those before still come."""
    sizes = chain(first_sizes, repeat(size))
    batch, wanted = list[Item](), next(sizes)
    try:
        for item in items:
            batch.append(item)
            if len(batch) == wanted:
                yield batch
                batch, wanted = [], next(sizes)
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def map_in_pairs(function: Callable[..., Result], *columns: Iterable[object]) -> Iterator[Result]:
    """`map` on this thread and one more. Callers share that helper, and none waits for it to come free."""
    for first, *second in batches_of(zip(*columns, strict=True), 2):
        offered = None
        with suppress(RuntimeError):  # No thread is to be had once the main one has ended.
            offered = _helper(os.getpid()).submit(function, *second[0]) if second else None
        try:
            result = function(*first)
        finally:
            is_taken = offered and not offered.cancel()
        yield result
        yield from (offered.result() if offered and is_taken else function(*own) for own in second)


@cache
def _helper(process: int) -> ThreadPoolExecutor:
    """It stays, since starting a thread costs a study more than it saves. A forked child needs its own."""
    return ThreadPoolExecutor(1, "kgrrg")


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """`map` on `workers` threads. `Executor.map` would take all of `items` at once, and hold every result."""
    if workers == 1:
        yield from map(function, items)
        return
    pool, pending = ThreadPoolExecutor(workers, "kgrrg"), deque[Future[Result]]()
    rest, fault = iter(items), None
    try:
        while True:
            try:
                item = next(rest)
            except StopIteration:
                break
            except Exception as error:  # It is raised in its turn, as by `map`.
                fault = error
                break
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if fault:
            raise fault
    finally:
        pool.shutdown(cancel_futures=True)
