"""The one atomic writer: a file or a folder is there whole, or as it was before."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(target: Path, *, sole_writer: bool = False) -> Iterator[Path]:
    """Yield a free path beside `target`. What the block makes there takes `target`'s place, if it succeeds.

    With `sole_writer`, nothing else writes `target` meanwhile. The path is then the same each time, so what a
    killed writer left is cleared by the next.
    """
    token = "" if sole_writer else f".{uuid.uuid4().hex[:8]}"
    partial = target.with_name(f".{target.name}{token}.partial")
    earlier = partial.with_suffix(".old")
    _remove(partial)
    try:
        yield partial
        if partial.is_dir() and target.exists():  # No system renames a folder over a full one.
            _remove(earlier)
            target.rename(earlier)
            try:
                partial.rename(target)
            except BaseException:
                earlier.rename(target)
                raise
            _remove(earlier)
        else:
            partial.replace(target)
    finally:
        _remove(partial)


def write_durably(path: Path, content: bytes) -> None:
    """Write a file that is still there after a power cut. Only one thread may write `path` at a time."""
    with replacing(path, sole_writer=True) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if os.name == "posix":  # Windows cannot open a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
