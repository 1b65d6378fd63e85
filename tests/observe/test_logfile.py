import json
from contextlib import closing
from pathlib import Path

import structlog

from proxy.config.models import Log
from proxy.observe.log import LogWriter
from proxy.observe.logfile import LogFile


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_full_file_is_numbered_and_the_oldest_go_across_restarts(tmp_path):
    (tmp_path / "b.000001.log").write_bytes(b"another service's")
    for lines in ("123", "45678", "9"):
        with closing(LogFile(tmp_path / "a.log", size=4, keep=2)) as file:
            for line in lines:
                file.write(f"{line}\n".encode())
    assert contents(tmp_path) == {
        "a.000003.log": b"5\n6\n",
        "a.000004.log": b"7\n8\n",
        "a.log": b"9\n",
        "b.000001.log": b"another service's",
    }


def test_file_that_a_viewer_holds_grows_and_loses_nothing(tmp_path, monkeypatch):
    def held(*_):
        raise PermissionError

    with closing(LogFile(tmp_path / "a.log", size=1, keep=1)) as file:
        file.write(b"1\n")
        file.write(b"2\n")
        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", held)
            file.write(b"3\n")
        assert contents(tmp_path) == {"a.000001.log": b"1\n", "a.log": b"2\n3\n"}
        file.write(b"4\n")
    assert contents(tmp_path) == {"a.000002.log": b"2\n3\n", "a.log": b"4\n"}


async def test_log_goes_into_it_as_whole_json_lines(tmp_path):
    with closing(LogFile(tmp_path / "a.log", size=1000)) as file:
        writer = LogWriter(file, Log())
        for n in range(3000):
            structlog.get_logger().info("numbered", n=n)
        writer.close()
    files = sorted(tmp_path.iterdir())
    assert len(files) > 1
    assert [json.loads(line)["n"] for path in files for line in path.read_bytes().splitlines()] == list(range(3000))
