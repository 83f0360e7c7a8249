"""The runner's way to one server, and the `c` of a client case."""

from urllib.parse import urlencode

from trio_websocket import open_websocket_url


class ServerCrashError(AssertionError):
    """The program in the server raised. `attempt` lets this through."""


class Remote:
    def __init__(self, http, port, prefix="", given=None):
        self.http = http
        self.port = port
        self.input = given
        self._prefix = prefix

    def path(self, cls, name="a", **query):
        """The path and query that lead to an actor's `fetch`."""
        return f"/actor/{cls.__name__}?" + urlencode({"name": f"{self._prefix}.{name}", **query})

    def url(self, cls, name="a", **query):
        return f"http://127.0.0.1:{self.port}{self.path(cls, name, **query)}"

    def connect(self, cls, name="a", options=None, **query):
        """A real WebSocket, for `async with`. `options` are those of trio-websocket."""
        url = self.url(cls, name, **query).replace("http", "ws", 1)
        return open_websocket_url(url, **options or {})

    async def call(self, cls, method, *args, name="a"):
        """Calls a method on a new stub. An exception in it fails the case."""
        return await self.ask("call", cls=cls.__name__, name=name, method=method, args=args)

    async def notes(self, cls, name="a"):
        """Reads an actor's notes without waking it."""
        return await self.ask("notes", cls=cls.__name__, name=name)

    async def ask(self, route, **asked):
        body = {"prefix": self._prefix, "input": self.input, **asked}
        response = await self.http.post(f"http://127.0.0.1:{self.port}/{route}", json=body)
        if response.status_code != 200:
            raise ServerCrashError(f"Status {response.status_code}: {response.text}")
        if "crashed" in (answer := response.json()):
            raise ServerCrashError(answer["crashed"])
        return answer["observed"]
