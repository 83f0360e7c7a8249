"""A token log of format 4 stays readable."""

import apsw
import pytest

from agentsrt.runtime.backend.real_disk import RealDisk
from agentsrt.runtime.backend.token_log import FILE_NAME, TokenLog

MARK = 7
FORMAT_4 = (
    b"agentsrt\x00\x00\x00\x04\x00\x00\x00?\xd30;I\x91\x94\xa2ab\x07\x92\xd9/"
    b"INSERT INTO t SELECT ?, value FROM json_each(?)\xa1k\x92\xa1x\xa1y"
)
FRAME = FORMAT_4[12:]


@pytest.mark.parametrize("torn_end", [b"", FRAME[:5], FRAME[:-1], bytes(40) + FRAME])
@pytest.mark.parametrize(("mark", "rows"), [(MARK, [("k", "x"), ("k", "y")]), (MARK + 1, [])])
def test_its_whole_frames_go_once_into_the_file_with_their_mark(tmp_path, torn_end, mark, rows):
    (tmp_path / FILE_NAME).write_bytes(FORMAT_4 + torn_end)
    connection = apsw.Connection(":memory:")
    connection.execute(f"CREATE TABLE t (key, text); PRAGMA application_id = {mark}")
    for _ in range(2):
        (log := TokenLog(RealDisk(tmp_path))).load()
        log.replay("ab", connection)
    assert connection.execute("SELECT * FROM t").fetchall() == rows
