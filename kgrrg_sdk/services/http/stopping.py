"""Stop the HTTP service without waiting for its callers. Drafts that are under way finish."""

import asyncio
import socket

import uvicorn
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_GRACE = 2.0  # seconds for callers to take their answers


class Stoppable:
    """An application whose unfinished uploads get 503 once `stopping` is set."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self.stopping, self.unanswered = app, asyncio.Event(), 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request on."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_answered = False

        async def until_stopping() -> Message:
            message, stop = asyncio.ensure_future(receive()), asyncio.ensure_future(self.stopping.wait())
            try:
                await asyncio.wait([message, stop], return_when=asyncio.FIRST_COMPLETED)
                if not message.done() or (stop.done() and message.result().get("more_body")):
                    raise HTTPException(503, "the service is stopping; send the study again")
                return message.result()
            finally:
                message.cancel()
                stop.cancel()

        def count_answer() -> None:
            nonlocal is_answered
            self.unanswered -= not is_answered
            is_answered = True

        async def answer(message: Message) -> None:
            count_answer()
            await send(message)

        self.unanswered += 1
        try:
            await self._app(scope, until_stopping, answer)
        finally:
            count_answer()


class Server(uvicorn.Server):
    """uvicorn's server, which by itself would wait for every connection to end."""

    def __init__(self, config: uvicorn.Config, app: Stoppable) -> None:
        super().__init__(config)
        self._app = app

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Answer what is in hand, then cut off any caller that neither reads nor leaves."""
        self._app.stopping.set()
        closing = asyncio.ensure_future(super().shutdown(sockets))
        while self._app.unanswered and not closing.done():
            await asyncio.wait([closing], timeout=0.1)
        await asyncio.wait([closing], timeout=_GRACE)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await closing
