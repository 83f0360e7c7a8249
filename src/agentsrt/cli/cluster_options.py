"""What `serve` must know to join a cluster, from its options and the environment."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agentsrt.cli.errors import CommandError

URL_VARIABLE = "AGENTSRT_CLUSTER"
ADDRESS_VARIABLE = "AGENTSRT_ADVERTISE"
TLS_VARIABLES = {
    "--cluster-cert": "AGENTSRT_CLUSTER_CERT",
    "--cluster-key": "AGENTSRT_CLUSTER_KEY",
    "--cluster-ca": "AGENTSRT_CLUSTER_CA",
}


@dataclass(frozen=True)
class ClusterOptions:
    url: str = field(repr=False)
    advertise: str | None
    forward_only: bool
    tls_files: tuple[Path, ...] = ()
    """The certificate, the key and the authority, or nothing."""


def read_cluster_options(
    url: str | None,
    advertise: str | None,
    forward_only: bool,
    tls_files: Sequence[str | None] = (None, None, None),
) -> ClusterOptions | None:
    """Call it once `.env` is loaded. `None` means a single node on its data folder."""
    url = os.environ.get(URL_VARIABLE) if url is None else url
    files = dict(zip(TLS_VARIABLES, tls_files, strict=True))
    if url is None:
        given = {"--forward-only": forward_only or None, "--advertise": advertise, **files}
        if option := next((name for name, value in given.items() if value is not None), None):
            raise CommandError(f"{option} is for a cluster. Add --cluster, or set {URL_VARIABLE}.")
        return None
    # Most likely an unset shell variable. Serving from local disk would split the data.
    if not url.strip():
        raise CommandError(
            f"The cluster's URL is empty. Give one in --cluster or {URL_VARIABLE}, or leave both "
            "out to serve from the data folder."
        )
    advertise = os.environ.get(ADDRESS_VARIABLE) if advertise is None else advertise
    advertise = (advertise or "").strip() or None
    return ClusterOptions(url.strip(), advertise, forward_only, _read_tls_files(files))


def _read_tls_files(given: dict[str, str | None]) -> tuple[Path, ...]:
    names = {
        option: os.environ.get(TLS_VARIABLES[option]) if name is None else name
        for option, name in given.items()
    }
    if all(name is None for name in names.values()):
        return ()
    paths = []
    for option, name in names.items():
        # An empty one is most likely an unset shell variable, and must not turn TLS off.
        if not name or not name.strip():
            raise CommandError(
                "TLS between nodes needs a certificate, its key and the authority's certificate. "
                f"Name a file in {option} or {TLS_VARIABLES[option]}, or leave all three out."
            )
        paths.append(Path(name.strip()).absolute())
    return tuple(paths)
