"""Earlier releases, and the data that each of them wrote. `make_data.py` wrote it."""

import gzip
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import psycopg

HERE = Path(__file__).parent
APP = HERE / "app.py"
COMMITS = {
    "format_1": "a83ce82ccc907a7bd2b54b8c61390803c741d518",
    "format_2": "f24e39164d32e801607a5a234d3480c63dd1415f",
}


def unpack_source(release, folder):
    """From the git history. It is given by its format, or by its commit."""
    commit = COMMITS.get(release, release)
    archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="tar")


def data_written_by(release, program, folder):
    """Runs a program on that release, with a data folder as its argument, and returns that."""
    unpack_source(release, folder / "release")
    environment = os.environ | {"PYTHONPATH": str(folder / "release" / "src")}
    subprocess.run([sys.executable, "-c", program, folder / "data"], env=environment, check=True)
    return folder / "data"


def command_of(release, folder):
    """Unpacks a release, and gives the command that runs it."""
    unpack_source(release, folder)
    use_it = f"import sys; sys.path.insert(0, {str(folder / 'src')!r})"
    return sys.executable, "-c", f"{use_it}; from agentsrt.cli import main; main()"


def folder_files(release):
    """The data folder's files, by their names within it."""
    with tarfile.open(HERE / release / "folder.tar.gz") as files:
        return {each.name: files.extractfile(each).read() for each in files if each.isfile()}


def unpack_folder(release, folder):
    for name, content in folder_files(release).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def restore_cluster(release, database_url):
    with psycopg.connect(database_url) as connection:
        connection.execute(gzip.decompress((HERE / release / "cluster.sql.gz").read_bytes()))
