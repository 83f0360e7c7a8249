"""What went wrong with a server, in its user's terms.

Only texts known to be harmless are quoted: others may hold a request or a response.
"""

import os
import socket
import ssl
from collections.abc import Iterator
from http.client import responses

import httpx2
import trio
from mcp.client.oauth import OAuthError, OAuthUnavailableError, PreRegistrationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from agentsrt.agents.mcp.status import McpError
from agentsrt.runtime.errors import LimitError

MAX_CAUSES = 20

_STATUS_LEFT_OUT = ("Server returned an error response", "Not Found")
"""The SDK's words for an HTTP error that has no JSON-RPC body."""
_NOT_MCP = (400, 404, 405, 406, 410, 415, 422, 501)


def explained(error: BaseException, status: int | None, *, is_open: bool, is_program: bool) -> str:
    """`status` is the HTTP status that led to it. `is_open` says that the handshake succeeded."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, McpError | LimitError):
        return str(error)
    if isinstance(error, OAuthError):
        return _sign_in_problem(error)
    if isinstance(error, trio.TooSlowError):
        return "The server did not answer in time."
    if is_program and isinstance(error, OSError):
        return f"The server cannot be started: {error.strerror}."
    if isinstance(error, ConnectionClosedError) and is_program:
        if is_open:
            return "The server's program has exited."
        return "The program exited before it answered. Run its command by hand to see why."
    if any(isinstance(each, httpx2.RequestError) for each in _causes(error)):
        return f"The server cannot be reached: {_network_problem(error)}."
    if not is_open and status is not None:
        return _handshake_problem(error, status)
    if isinstance(error, ConnectionClosedError):
        return "The server closed the connection before it answered."
    if isinstance(error, MCPError):
        return _answered(status) if status and str(error) in _STATUS_LEFT_OUT else str(error)
    return "The server's answer does not follow the MCP specification."


def _handshake_problem(error: BaseException, status: int) -> str:
    if 300 <= status < 400:
        return f"{_answered(status)} Use the URL that it redirects to."
    if isinstance(error, MCPError) and "version" in str(error).lower():
        return str(error)
    if status < 300 or status in _NOT_MCP:
        return (
            f"The server was reached, but is not an MCP endpoint (HTTP {status}). "
            "Check the URL, which often ends in /mcp."
        )
    return _answered(status)


def _answered(status: int) -> str:
    return f"The server answered HTTP {status} {responses.get(status, '')}".rstrip() + "."


def _network_problem(error: BaseException) -> str:
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "its TLS certificate is not trusted"
        if isinstance(cause, ssl.SSLError):
            return "TLS failed. Check whether its URL should begin with http://"
        if isinstance(cause, socket.gaierror):
            return "its host name is unknown"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno).lower()
    return "the connection broke"


def _sign_in_problem(error: OAuthError) -> str:
    if isinstance(error, PreRegistrationRequiredError):
        return (
            "The server takes only OAuth clients that it knows. Register one with the redirect URL "
            f"{error.redirect_uri}, and pass its client_id to add_mcp_server."
        )
    status = "" if error.response is None else f" (HTTP {error.response.status_code})"
    if isinstance(error, OAuthUnavailableError):
        return f"The sign-in service is unavailable{status}."
    # What follows the first sentence is advice on the SDK's own settings.
    return f"The server's OAuth set-up cannot be used{status}: {str(error).partition('. ')[0]}."


def _causes(error: BaseException) -> Iterator[BaseException]:
    cause: BaseException | None = error
    for _ in range(MAX_CAUSES):
        if cause is None:
            return
        yield cause
        cause = (
            cause.exceptions[0]
            if isinstance(cause, BaseExceptionGroup)
            else cause.__cause__ or cause.__context__
        )
