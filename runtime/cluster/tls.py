"""TLS on links. Each side shows a certificate from the cluster's authority.

It starts after the link's HTTP upgrade, so clients and nodes still share one port.
"""

import logging
import ssl
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import trio

from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.errors import AgentsrtError
from agentsrt.runtime.server.wire import READ_BYTES, Wire

CERTIFICATE_VARIABLE = "AGENTSRT_CLUSTER_CERT"
KEY_VARIABLE = "AGENTSRT_CLUSTER_KEY"
AUTHORITY_VARIABLE = "AGENTSRT_CLUSTER_CA"
ALLOW_PLAIN_VARIABLE = "AGENTSRT_CLUSTER_ALLOW_PLAIN"
ENCRYPTED_AT_ONCE = 256 * 1024

_CURES = {
    "expired": "Renew the certificate, or the authority's if that has expired.",
    "not yet valid": "Check the machines' clocks.",
    "mismatch": "Issue the certificate for the name or address that its node advertises.",
    "purpose": "Issue the certificate for both serverAuth and clientAuth.",
}
_USUAL_CURE = f"Give every node a certificate from an authority in each one's {AUTHORITY_VARIABLE}."


class TlsError(AgentsrtError):
    """Its message is fit to print."""


def explain(error: ssl.SSLError) -> str:
    """The cause and the cure, as the end of a sentence and a whole one."""
    code = (error.reason or "protocol error").lower().replace("_", " ")
    cause = getattr(error, "verify_message", None) or code.rpartition(" alert ")[2]
    cure = next((cure for word, cure in _CURES.items() if word in cause), _USUAL_CURE)
    return f"{cause.rstrip('.')}. {cure}"


@dataclass(frozen=True)
class TlsFiles:
    certificate: Path
    key: Path
    authority: Path


class Session:
    """One side of a TLS connection, without I/O."""

    def __init__(self, context: ssl.SSLContext, host: str | None) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, host is None, host)

    def shake_hands(self) -> bool:
        """Goes as far as the input allows, and returns whether that is the end."""
        try:
            self.tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        return True


class Tls:
    """This node's files. When they change, new links use the new ones."""

    def __init__(self, files: TlsFiles, host: str, *, allows_plain: bool = False) -> None:
        """`host` is what other nodes dial. Raises `TlsError` unless they would accept this one."""
        self.allows_plain = allows_plain
        self._files = files
        self._host = host
        self._stamps = self._read_stamps()
        self._load()

    def session(self, host: str | None) -> Session:
        """For dialling `host`, or with `None` for answering."""
        if (stamps := self._read_stamps()) != self._stamps:
            self._stamps = stamps
            try:
                self._load()
            except TlsError as error:  # Perhaps only one of the files has been replaced so far.
                log(logging.WARNING, "link:certificate_kept", reason=str(error))
        return Session(self._answering if host is None else self._dialling, host)

    def _read_stamps(self) -> list[tuple[int, int, int]]:
        with suppress(OSError):
            found = [path.stat() for path in astuple(self._files)]
            return [(each.st_ino, each.st_ctime_ns, each.st_size) for each in found]
        return []

    def _load(self) -> None:
        dialling = _context(ssl.PROTOCOL_TLS_CLIENT, self._files)
        answering = _context(ssl.PROTOCOL_TLS_SERVER, self._files)
        answering.num_tickets = 0  # No session is ever resumed.
        client, server = Session(dialling, self._host), Session(answering, None)
        try:
            for sender, receiver in [(client, server), (server, client)] * 3:
                sender.shake_hands()
                receiver.incoming.write(sender.outgoing.read())
        except ssl.SSLError as error:
            raise TlsError(
                f"Other nodes would refuse this node's certificate, {self._files.certificate}: "
                f"{explain(error)}"
            ) from None
        self._dialling, self._answering = dialling, answering


def _context(protocol: int, files: TlsFiles) -> ssl.SSLContext:
    variables = CERTIFICATE_VARIABLE, KEY_VARIABLE, AUTHORITY_VARIABLE
    for variable, path in zip(variables, astuple(files), strict=True):
        try:
            path.open("rb").close()
        except OSError as error:
            # A key pasted in place of its file's name must not reach the log.
            name = "the value given" if "-----" in str(path) else path
            raise TlsError(
                f"Cannot read {name}: {error.strerror}. "
                f"Name a PEM file that this user may read in {variable}."
            ) from None

    def refuse_passphrase() -> str:  # Or OpenSSL would ask for it on the terminal.
        raise TlsError(f"The key in {files.key} has a passphrase. Remove it with: openssl pkey")

    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_verify_locations(files.authority)
    except OSError:
        raise TlsError(
            f"{files.authority} holds no certificate. Put the authority's there, in PEM format."
        ) from None
    try:
        context.load_cert_chain(files.certificate, files.key, refuse_passphrase)
    except OSError:
        raise TlsError(
            f"{files.certificate} and {files.key} are not a certificate and its private key. "
            "Give a pair that belongs together, in PEM format."
        ) from None
    return context


class TlsWire:
    """What a link needs of a `Wire`, encrypted. One task may send while another receives.

    Unlike `trio.SSLStream`, it tells a peer why its certificate is refused.
    """

    def __init__(self, wire: Wire, session: Session) -> None:
        self._wire = wire
        self._session = session
        self._unread = b""
        self.alert: ssl.SSLError | None = None
        """Why `receive` came back empty, if TLS knows."""
        self.finish_sending, self.cut, self.close = wire.finish_sending, wire.cut, wire.close

    async def shake_hands(self) -> None:
        """Raises `ssl.SSLError`, `EOFError` or `trio.BrokenResourceError`."""
        while True:
            try:
                is_done = self._session.shake_hands()
            except ssl.SSLError:
                self._wire.start_sending(self._session.outgoing.read())
                raise
            await self._wire.send(self._session.outgoing.read())
            if is_done:
                return
            if not await self._take_input():
                raise EOFError

    def put_back(self, data: bytes) -> None:
        self._unread = data + self._unread

    async def receive(self) -> bytes:
        """Empty once the peer is gone, or anything was changed on its way."""
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        while True:
            try:
                return self._session.tls.read(READ_BYTES)
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLError as error:
                self.alert = error
                return b""
            if not await self._take_input():
                return b""

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), ENCRYPTED_AT_ONCE):
            try:
                self._session.tls.write(memoryview(data)[start : start + ENCRYPTED_AT_ONCE])
            except ssl.SSLError as error:
                raise trio.BrokenResourceError("The connection has failed.") from error
            await self._wire.send(self._session.outgoing.read())

    async def _take_input(self) -> bool:
        return bool(self._session.incoming.write(await self._wire.receive()))
