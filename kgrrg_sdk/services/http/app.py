"""The HTTP API and the review page, as an ASGI application."""

import asyncio
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from kgrrg_sdk.backends.interface import MAX_BEAM
from kgrrg_sdk.formats import to_json
from kgrrg_sdk.formats.json_line import StudyResult
from kgrrg_sdk.formats.registry import FORMATS, Format
from kgrrg_sdk.imaging.limits import MAX_FILE_BYTES
from kgrrg_sdk.reporter import Reporter
from kgrrg_sdk.services.dicom.node import Node
from kgrrg_sdk.services.http.access import Access, failure
from kgrrg_sdk.services.http.metrics import Metrics
from kgrrg_sdk.services.http.uploads import check_length, read_images
from kgrrg_sdk.version import __version__

logger = logging.getLogger(__name__)

_CODES = {"ok": 200, "refused": 422, "error": 500}
_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"files": {"type": "array", "items": _FILE}}, "required": ["files"]}
_BODY = {
    "required": True,
    "content": {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _FILE}},
}


@dataclass(frozen=True)
class Failure:
    """A request that was not drafted."""

    status: Literal["rejected"]
    reason: str


@dataclass(frozen=True)
class Health:
    """The service is up, with its model loaded."""

    status: Literal["ok"]
    model: str
    bundle_hash: str
    sdk_version: str
    device: str


_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {
        "model": StudyResult,
        "description": "The draft, in the format that was asked for",
        "content": {form.media_type: {"schema": _FILE} for name, form in FORMATS.items() if name != "json"},
    },
    422: {"model": StudyResult, "description": "The study is refused"},
    500: {"model": StudyResult, "description": "Drafting failed"},
    **{
        code: {"model": Failure, "description": description}
        for code, description in {
            400: "The query or the form is wrong",
            401: "The token is missing or wrong",
            403: "The call came from another web site, or from another machine when there is no token",
            408: "The upload stalled",
            413: "The upload is too large",
            429: "The queue is full",
            503: "The service is stopping",
        }.items()
    },
}


@dataclass(frozen=True, kw_only=True)
class WebSettings:
    """The options of `kgrrg serve`.

    Without a `token`, only this machine is answered. `queue` counts requests that are uploading too.
    """

    token: str | None = field(default=None, repr=False)
    max_upload_bytes: int = MAX_FILE_BYTES
    queue: int = 16

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise ValueError("the token must be ASCII without spaces, and not empty")
        if min(self.max_upload_bytes, self.queue) < 1:
            raise ValueError("the upload limit and the queue must be at least 1")


def create_app(reporter: Reporter, settings: WebSettings | None = None, node: Node | None = None) -> FastAPI:
    """The ASGI application. With a `node`, the metrics cover its spool too."""
    settings, metrics, in_hand = settings or WebSettings(), Metrics(reporter, node), 0
    workers = ThreadPoolExecutor(reporter.capacity, "kgrrg-web")  # `attempt` batches them
    token = (
        [Depends(HTTPBearer(auto_error=False))] if settings.token else []
    )  # for OpenAPI; `Access` checks it
    # FastAPI's own documentation pages load their code from the internet.
    app = FastAPI(title="kgrrg", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Access, token=settings.token)
    metrics.in_hand.set_function(lambda: in_hand)

    def answer(images: list[bytes], form: Format, beam: int | None, force: bool) -> Response:
        outcome = reporter.attempt(images, beam=beam, force=force)
        try:
            outcome, document = form.render(outcome, images)
        except Exception as error:  # Only the type is told, since the message could quote a header.
            outcome = replace(
                outcome, status="error", reason=f"writing failed ({type(error).__name__})", report=None
            )
        metrics.studies.labels(outcome.status).inc()
        if outcome.report:
            return Response(document, media_type=form.media_type)
        if outcome.status == "error":
            logger.error("%s", outcome.reason)
        return Response(to_json(outcome), _CODES[outcome.status], media_type="application/json")

    @app.post(
        "/v1/reports",
        operation_id="draft",
        responses=_ANSWERS,
        openapi_extra={"requestBody": _BODY},
        dependencies=token,
    )
    async def draft(
        request: Request,
        format: Literal["json", "text", "sr", "fhir", "html"] = "json",
        beam: Annotated[int | None, Query(ge=1, le=MAX_BEAM, description="1 is greedy search")] = None,
        force: Annotated[bool, Query(description="Draft even what the gate objects to")] = False,
    ) -> Response:
        """Draft one study. The result is unverified, and for a radiologist to review."""
        nonlocal in_hand
        if request.query_params.keys() - {"format", "beam", "force"}:
            raise HTTPException(400, "the query takes only format, beam and force")
        check_length(request, settings.max_upload_bytes)
        if in_hand >= settings.queue:
            raise HTTPException(429, "the queue is full; try again shortly", {"Retry-After": "1"})
        in_hand += 1
        try:
            images = await read_images(request, settings.max_upload_bytes)
            with metrics.seconds.time():
                return await asyncio.wrap_future(workers.submit(answer, images, FORMATS[format], beam, force))
        finally:
            in_hand -= 1

    @app.head("/health", include_in_schema=False)
    @app.get("/health", operation_id="health")
    async def health() -> Health:
        return Health("ok", reporter.description.name, reporter.bundle_hash, __version__, reporter.device)

    @app.get("/metrics", operation_id="metrics", response_class=Response, dependencies=token)
    def prometheus_metrics() -> Response:
        return Response(metrics.page(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return _packaged("review.html", "text/html")

    @app.get("/review.js", include_in_schema=False)
    def script() -> Response:
        return _packaged("review.js", "text/javascript")

    @app.exception_handler(HTTPException)
    async def turned_away(request: Request, error: HTTPException) -> Response:
        metrics.turned_away.labels(error.status_code).inc()
        return failure(error.status_code, error.detail, dict(error.headers or {}))

    @app.exception_handler(RequestValidationError)
    async def wrong_query(request: Request, error: RequestValidationError) -> Response:
        reason = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        return await turned_away(request, HTTPException(400, reason))

    return app


def _packaged(name: str, media_type: str) -> Response:
    return Response(files(__package__).joinpath("static", name).read_bytes(), media_type=media_type)
