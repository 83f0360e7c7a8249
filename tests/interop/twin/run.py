"""Runs each case on workerd and on `Actor`, and compares what the two observed."""

import argparse
import signal
import ssl
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from random import Random

import httpx2
import trio

from interop.twin import servers
from interop.twin.kit import until
from interop.twin.observations import Crash, fault_in, plain
from interop.twin.remote import Remote, ServerCrashError
from interop.twin.subjects import cases_of, subjects

SIDES = {"workerd": servers.workerd, "ours": servers.ours}
START_TIMEOUT = 120
CASE_SPACING = 0.04
"""Seconds between the starts of two cases. In a burst, each would wait long between its steps."""
LOG_TAIL = 4000
UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Spares each client the loading of certificates."""


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", metavar="SUBJECT[:TEXT]", help="a subject, or its cases named with TEXT")
    add("--show", action="store_true", help="print both observations of every case")
    add("--logs", action="store_true", help="print what the servers logged")
    add("--seed", type=int, default=0, help="the first seed of each seeded case")
    add("--seeds", type=int, help="how many seeds each seeded case gets")
    add("--timeout", type=float, default=120, help="the seconds that one side of a case may take")
    return parser.parse_args()


def choose(only):
    """The names of the cases to run, by subject."""
    chosen = {}
    for subject, _, text in (each.partition(":") for each in only or subjects()):
        if subject not in subjects():
            sys.exit(f"There is no subject {subject!r}. Choose from: {', '.join(subjects())}.")
        if not (names := [name for name in cases_of(subject) if text in name]):
            sys.exit(f"{subject} has no case with {text!r} in its name.")
        chosen.setdefault(subject, set()).update(names)
    return chosen


class Run:
    def __init__(self, options, starting, folder):
        self.tally = Counter()
        self._options = options
        self._starting = set(starting)
        self._folder = folder
        self._turn = trio.Lock()

    async def subject(self, subject, names):
        folders = {side: self._folder / subject / side for side in SIDES}
        try:
            with ExitStack() as stack:
                started = {
                    side: stack.enter_context(start(subject, folders[side]))
                    for side, start in SIDES.items()
                }
                with trio.fail_after(START_TIMEOUT):
                    ports = {side: await _port_of(*started[side]) for side in SIDES}
                    async with _remote(ports["workerd"]) as remote:
                        twins = await remote.ask("cases")
                # Servers that are starting could starve a case until its actor hibernates.
                self._starting.discard(subject)
                await until(lambda: not self._starting)
                await self._cases(subject, names, twins, ports)
        except (OSError, ServerCrashError, httpx2.TransportError, trio.TooSlowError) as error:
            self._starting.discard(subject)
            self._report("failed", subject, [f"a server did not start: {error!r}"])
            _print_logs(subject, folders, LOG_TAIL)
        else:
            if self._options.logs:
                _print_logs(subject, folders, sys.maxsize)

    async def _cases(self, subject, names, twins, ports):
        cases = cases_of(subject)
        for name in sorted(twins.keys() - cases.keys()):
            self._report("failed", f"{subject}:{name}", [f"{subject}.py has no such case"])
        async with trio.open_nursery() as nursery:
            for name in sorted(names):
                if twins.get(name) == cases[name].is_client:
                    nursery.start_soon(self._case, subject, name, cases[name], ports)
                else:
                    missing = f"{subject}.mjs has no such case, or only one side says `client`"
                    self._report("failed", f"{subject}:{name}", [missing])

    async def _case(self, subject, name, case, ports):
        async with self._turn:
            await trio.sleep(CASE_SPACING)
        options, lines = self._options, []
        verdict = "agree" if case.difference is None else "differ on purpose"
        count = (options.seeds or case.seeds) if case.make_input else 1
        for seed in range(options.seed, options.seed + count):
            given, seen = case.make_input and case.make_input(Random(seed)), {}
            async with trio.open_nursery() as nursery:
                for side, port in ports.items():
                    remote = _remote(port, f"{name}.{seed}", given)
                    nursery.start_soon(self._observe, remote, name, case, seen, side)
            fault = fault_in(seen["workerd"], seen["ours"], case.difference)
            if case.make_input and (fault or options.show):
                lines.append(f"--seed {seed} --seeds 1 gives the input {given!r}")
            if fault or options.show:
                lines += [f"{side}={_shown(seen[side])}," for side in SIDES]
            if fault:
                verdict, lines = "failed", [*lines, fault]
                break
        self._report(verdict, f"{subject}:{name}", lines)

    async def _observe(self, opening, name, case, seen, side):
        seen[side] = Crash(f"No answer in {self._options.timeout} seconds.")
        with trio.move_on_after(self._options.timeout):
            try:
                async with opening as remote:
                    work = case.program(remote) if case.is_client else remote.ask("case", case=name)
                    seen[side] = plain(await work)
            except ServerCrashError as error:
                seen[side] = Crash(str(error))
            except Exception:
                seen[side] = Crash(traceback.format_exc())

    def _report(self, verdict, label, lines):
        self.tally[verdict] += 1
        if lines:
            print(f"{verdict.upper()} {label}", *lines, sep="\n    ", flush=True)


@asynccontextmanager
async def _remote(port, prefix="", given=None):
    """With a client of its own, since one pool is slow when it holds hundreds of connections."""
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
    options = {"timeout": None, "limits": limits, "trust_env": False, "verify": UNUSED_TLS}
    async with httpx2.AsyncClient(**options) as http:
        yield Remote(http, port, prefix, given)


async def _port_of(process, port):
    await until(lambda: port() or process.poll() is not None)
    if not port():
        raise ServerCrashError(f"It exited with {process.returncode}.")
    return port()


def _shown(observed):
    return observed.text if isinstance(observed, Crash) else repr(observed)


def _print_logs(subject, folders, length):
    for side, folder in folders.items():
        if (folder / "log").exists():
            text = (folder / "log").read_text(errors="replace")
            print(f"--- {subject}, {side}\n{text[-length:]}")


async def _exit_when_terminated():
    """Unwinds, so that the servers do not outlive the runner."""
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        await anext(signals)
    sys.exit("Terminated.")


async def main(options):
    chosen = choose(options.only)
    with tempfile.TemporaryDirectory(prefix="twin-") as folder:
        run = Run(options, chosen, Path(folder))
        async with trio.open_nursery() as watching:
            watching.start_soon(_exit_when_terminated)
            async with trio.open_nursery() as nursery:
                for subject, names in chosen.items():
                    nursery.start_soon(run.subject, subject, names)
            watching.cancel_scope.cancel()
    verdicts = ("agree", "differ on purpose", "failed")
    print(", ".join(f"{run.tally[verdict]} {verdict}" for verdict in verdicts))
    return 1 if run.tally["failed"] else 0


if __name__ == "__main__":
    sys.exit(trio.run(main, parse_options()))
