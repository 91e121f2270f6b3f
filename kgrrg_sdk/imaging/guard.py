"""Keep what the image libraries do with a bad file inside this package."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from kgrrg_sdk.errors import ImageTooLargeError, InputError, UnreadableImageError

_reading = ContextVar("kgrrg_reading", default=False)


class _MatchesWhileReading(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _reading.get()


class _AnyWarningWhileReading(Warning, metaclass=_MatchesWhileReading):
    """Scopes a warnings filter to our own calls. `catch_warnings` would silence the host's other threads."""


for _name in ("pydicom", "highdicom.base"):
    logging.getLogger(_name).addFilter(lambda record: not _reading.get())


@contextmanager
def guarded(fault: str) -> Iterator[None]:
    """Turn any failure into an `InputError` that says `fault`.

    pydicom quotes header values, and so patient data, in its warnings, logs and exceptions. None gets out.
    """
    # Only if need be, since a change to the filters makes the host's warnings that show once show again.
    if not warnings.filters or warnings.filters[0][2] is not _AnyWarningWhileReading:
        warnings.filterwarnings("ignore", category=_AnyWarningWhileReading)
    token = _reading.set(True)
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise ImageTooLargeError("there is not enough memory to decode the image") from None
    except Exception as error:  # Parsers of damaged files raise every kind there is.
        raise UnreadableImageError(f"{fault} ({type(error).__name__})") from None
    finally:
        _reading.reset(token)
