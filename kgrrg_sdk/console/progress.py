"""A progress bar, on a terminal only."""

import threading
from collections.abc import Callable, Iterator
from typing import TextIO, TypeVar

Item = TypeVar("Item")


def with_progress(
    studies: Iterator[Item], total: int, messages: TextIO
) -> tuple[Iterator[Item], Callable[[str, TextIO], object]]:
    """`studies`, and a way to write a line that does not run into the bar."""
    if total < 2 or not messages.isatty():
        return studies, lambda line, file: file.write(f"{line}\n")
    from tqdm import tqdm  # only now, to keep it out of a short run's start-up

    class Bar(tqdm):  # type: ignore[type-arg]
        _lock = threading.RLock()  # tqdm's own would import multiprocessing

    return iter(Bar(studies, total=total, unit="study", file=messages, delay=0.5, leave=False)), Bar.write
