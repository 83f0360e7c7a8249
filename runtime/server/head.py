"""A look at a connection's next request, to decide who carries it."""

from typing import NamedTuple
from urllib.parse import unquote

import h11
from starlette.types import Scope

from agentsrt.runtime.server.parser import RequestParser
from agentsrt.runtime.server.wire import Wire


class Head(NamedTuple):
    scope: Scope
    size: int
    parser: RequestParser


async def peek_request(wire: Wire) -> Head | None:
    """All that was read is put back.

    Returns `None` if the head is malformed or too long. Raises EOFError if it is cut short.
    """
    parser = RequestParser()
    seen = bytearray()
    event: object = h11.NEED_DATA
    while event is h11.NEED_DATA:
        if not (data := await wire.receive()):
            raise EOFError
        seen += data
        parser.receive_data(data)
        try:
            event = parser.next_event()
        except h11.RemoteProtocolError:
            event = None
    wire.put_back(bytes(seen))
    if not isinstance(event, h11.Request):
        return None
    return Head(_scope_of(event, wire), len(seen) - len(parser.trailing_data[0]), parser)


def _scope_of(request: h11.Request, wire: Wire) -> Scope:
    path, _, query = request.target.partition(b"?")
    try:
        client, server = wire.socket.getpeername()[:2], wire.socket.getsockname()[:2]
    except OSError:
        raise EOFError from None
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": request.http_version.decode(),
        "method": request.method.decode(),
        "scheme": "http",
        "path": unquote(path.decode("ascii")),
        "raw_path": path,
        "query_string": query,
        "root_path": "",
        "headers": list(request.headers),
        "client": client,
        "server": server,
    }
