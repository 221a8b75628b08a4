"""Repeats the requests that a Prefect server refuses because its SQLite database is busy.

A transaction that reads and then writes fails at once if another wrote in between. Prefect answers 503 and
drops the connection. Its Python client then tries again, but a click in the UI would be lost.
"""

import asyncio
import random
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RETRIES = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


@dataclass(frozen=True)
class Retrying:
    app: "ASGIApp"

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        request: list[Message] = []
        for retry in range(_RETRIES if scope["type"] == "http" else 0):
            if await self._answered(dict(scope), _replaying(request, receive), send):
                return
            await asyncio.sleep(random.uniform(0, min(_FIRST_PAUSE * 2**retry, _LONGEST_PAUSE)))
        await self.app(scope, _replaying(request, receive) if request else receive, send)

    async def _answered(self, scope: "Scope", receive: "Receive", send: "Send") -> bool:
        busy = False

        async def send_unless_busy(message: "Message") -> None:
            nonlocal busy
            busy = busy or message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE
            if not busy:
                await send(message)

        try:
            await self.app(scope, receive, send_unless_busy)
        except Exception:  # Starlette raises the error again once it has answered.
            if not busy:
                raise
        return not busy


def _replaying(request: list["Message"], receive: "Receive") -> "Receive":
    """Give what earlier attempts received, and then receive and remember the rest."""
    earlier = iter(request.copy())

    async def replay() -> "Message":
        if (message := next(earlier, None)) is None:
            request.append(message := await receive())
        return message

    return replay
