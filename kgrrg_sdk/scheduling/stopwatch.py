"""Time the stages of one batch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Seconds by stage. It starts when it is made."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Add the block's time to the stage `name`."""
        started = time.perf_counter()
        yield
        self._seconds[name] = self._seconds.get(name, 0) + time.perf_counter() - started

    def milliseconds(self, studies: int = 1) -> dict[str, float]:
        """Each stage, and the `total` so far, shared equally among `studies`."""
        seconds = self._seconds | {"total": time.perf_counter() - self._started}
        return {name: round(1000 * value / studies, 2) for name, value in seconds.items()}
