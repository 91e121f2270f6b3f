"""Time the stages of one report."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Starts when it is made."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time the block as `name`."""
        started = time.perf_counter()
        yield
        self._seconds[name] = time.perf_counter() - started

    def milliseconds(self) -> dict[str, float]:
        """Each stage, and the `total` so far."""
        seconds = self._seconds | {"total": time.perf_counter() - self._started}
        return {name: round(1000 * value, 2) for name, value in seconds.items()}
