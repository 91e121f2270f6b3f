"""Read a request's images into memory, within limits. Nothing is written to disk."""

import asyncio
import sys
from collections.abc import AsyncGenerator

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from kgrrg_sdk.imaging.limits import MAX_STUDY_IMAGES

_SECONDS = 120  # so that a stalled upload gives its place in the queue back


class _InMemory(MultiPartParser):
    spool_max_size = sys.maxsize
    _is_whole = False

    def on_end(self) -> None:
        self._is_whole = True

    async def parse(self) -> FormData:
        form = await super().parse()
        if not self._is_whole:  # Starlette would drop the last view without a word.
            await form.close()
            raise MultiPartException("the form is cut short")
        return form


def check_length(request: Request, most_bytes: int) -> None:
    """Refuse an upload by its stated length, before any of it is read."""
    _check(int(request.headers.get("content-length", 0)), most_bytes)


async def read_images(request: Request, most_bytes: int) -> list[bytes]:
    """The files of a form, under any field names; or else the body, as one image. File names are not read."""
    try:
        async with asyncio.timeout(_SECONDS):
            chunks = _limited(request, most_bytes)
            if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                form = await _InMemory(
                    request.headers, chunks, max_files=MAX_STUDY_IMAGES, max_fields=0
                ).parse()
                images = [await part.read() for _, part in form.multi_items() if isinstance(part, UploadFile)]
                await form.close()
            else:
                images = [body] if (body := b"".join([chunk async for chunk in chunks])) else []
    except TimeoutError:
        raise HTTPException(408, f"the upload took more than {_SECONDS} s") from None
    except (MultiPartException, ValueError, ClientDisconnect):
        raise HTTPException(
            400,
            f"the form must be whole, and hold 1 to {MAX_STUDY_IMAGES} files, each with a file name, and nothing "
            "else; options go in the query",
        ) from None
    if not images:
        raise HTTPException(400, "send one image as the body, or a study's images as multipart/form-data")
    return images


async def _limited(request: Request, most_bytes: int) -> AsyncGenerator[bytes, None]:
    received = 0
    async for chunk in request.stream():
        _check(received := received + len(chunk), most_bytes)
        yield chunk


def _check(length: int, most_bytes: int) -> None:
    if length > most_bytes:
        raise HTTPException(413, f"the upload is over the limit of {most_bytes:,} bytes")
