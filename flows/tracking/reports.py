"""Opens a run's report from the Prefect UI, behind the server's password.

An address names a flow run, never a file. Only the report that this very run wrote is given out.
"""

import asyncio
import hmac
import json
import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings, temporary_settings
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from polyfuse.core.errors import InputError

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

_LABEL = "polyfuse.report"
_ADDRESS = re.compile(r"/api/polyfuse/reports/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_SANDBOX = "allow-scripts allow-downloads"  # A report cannot reach the password that the UI keeps.
_GONE = "This run's report is not there. It may have been moved, deleted, or replaced by a later run."
# A link brings no password, so this page asks again with the one that the UI keeps.
_DOOR = f"""<!doctype html><html lang="en"><meta charset="utf-8"><title>polyfuse report</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<style>iframe {{ position: fixed; inset: 0; width: 100%; height: 100%; border: 0; }}</style>
<p hidden><a href="/">Log in</a>, then open this page again.</p>
<script type="module">
const headers = {{ Authorization: `Basic ${{localStorage.getItem("prefect-password")}}` }};
const answer = await fetch(location.pathname, {{ headers }});
const frame = {{ title: "Report", sandbox: "{_SANDBOX}", srcdoc: await answer.text() }};
if (answer.status === 401) document.querySelector("p").hidden = false;
else document.body.append(Object.assign(document.createElement("iframe"), frame));
</script></html>"""


def offer(run: UUID, location: str) -> str | None:
    """Tell the server where a run's report is. Return its address, if this server can show it."""
    if not location.endswith(".html"):
        return None
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(run, {_LABEL: location})
        with suppress(httpx.HTTPStatusError):
            return str(client.request("GET", f"/polyfuse/reports/{run}").url.copy_with(userinfo=b""))  # type: ignore[arg-type]
    return None


@dataclass(frozen=True)
class WithReports:
    app: "ASGIApp"

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        address = _ADDRESS.fullmatch(scope["path"]) if scope.get("method") == "GET" else None
        answer = await _answer(Request(scope), UUID(address[1])) if address else self.app
        await answer(scope, receive, send)


async def _answer(request: Request, run: UUID) -> Response:
    headers = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}
    secret = get_current_settings().server.api.auth_string
    given = request.headers.get("Authorization", "").encode()
    if not (secret and hmac.compare_digest(given, b"Basic " + b64encode(secret.get_secret_value().encode()))):
        return HTMLResponse(_DOOR, HTTPStatus.UNAUTHORIZED, headers)
    page = await asyncio.to_thread(_report_of, run, secret.get_secret_value())
    headers["Content-Security-Policy"] = f"sandbox {_SANDBOX}"
    return HTMLResponse(page or _GONE, HTTPStatus.OK if page else HTTPStatus.NOT_FOUND, headers)


def _report_of(run: UUID, password: str) -> bytes | None:
    from polyfuse.storage.folder import Folder
    from polyfuse.storage.parts import REPORT, SUMMARY

    with (
        suppress(ObjectNotFound, InputError, OSError, LookupError, TypeError, ValueError),
        temporary_settings({"api.auth_string": password, "api.key": None}),
        get_client(sync_client=True) as client,
    ):
        folder = Folder.at(str(client.read_flow_run(run).labels[_LABEL]).removesuffix(f"/{REPORT}"))
        writer = json.loads(folder.get(SUMMARY) or "{}")["execution"]["flow_run_id"]
        if writer == str(run) and not (folder.local and (folder.local / REPORT).is_symlink()):
            return folder.get(REPORT)
    return None
