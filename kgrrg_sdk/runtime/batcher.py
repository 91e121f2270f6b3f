"""Dynamic batching: calls from many threads share a few workers, and whatever has to wait goes together."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Runs at most `workers` batches at once, in order of arrival. No call waits while a worker is free.

    It has no threads of its own: the first caller in the queue runs the batch.
    """

    def __init__(self, workers: int, batch_size: int) -> None:
        self._workers, self._batch_size = workers, batch_size
        self._start_empty()

    def _start_empty(self) -> None:
        self._busy, self._changed = 0, threading.Condition()
        self._waiting = deque[tuple[Future[Result], Item]]()
        self._process = os.getpid()

    def call(self, run: Callable[[Sequence[Item], bool], Sequence[Result]], item: Item) -> Result:
        """The result for `item`. `run` is given a batch, and whether that has the machine to itself."""
        if self._process != os.getpid():  # A forked child has its parent's queue, and none of its callers.
            self._start_empty()
        own = Future[Result]()
        with self._changed:
            self._waiting.append((own, item))
            try:
                self._changed.wait_for(
                    lambda: (
                        own.running()
                        or own.done()
                        or (self._waiting[0][0] is own and self._busy < self._workers)
                    )
                )
            except BaseException:  # Ctrl-C. Left at the head of the queue, it would stop the rest.
                self._waiting = deque(entry for entry in self._waiting if entry[0] is not own)
                self._changed.notify_all()
                raise
            batch = [] if own.running() or own.done() else self._take()
            alone = self._busy == 1 and not self._waiting
        if batch:
            self._run(run, batch, alone)
        elif not isinstance(own.exception(), Exception | None):
            # Ctrl-C was for the caller that ran the batch.
            return self.call(run, item)
        return own.result()

    def _take(self) -> list[tuple[Future[Result], Item]]:
        # An even share, so that the next worker to come free is not left idle.
        count = min(self._batch_size, math.ceil(len(self._waiting) / self._workers))
        batch = [self._waiting.popleft() for _ in range(count)]
        for future, _ in batch:
            future.set_running_or_notify_cancel()
        self._busy += 1
        self._changed.notify_all()
        return batch

    def _run(
        self,
        run: Callable[[Sequence[Item], bool], Sequence[Result]],
        batch: list[tuple[Future[Result], Item]],
        alone: bool,
    ) -> None:
        try:
            results = run([item for _, item in batch], alone)
        except BaseException as error:
            for future, _ in batch:
                future.set_exception(error)
        else:
            for (future, _), result in zip(batch, results, strict=True):
                future.set_result(result)
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()
