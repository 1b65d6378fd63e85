import asyncio
import json
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from proxy.app import loop
from tests.support.peers import Client, get, hang, message, post
from tests.support.programs import HOST, Outrigger, is_listening, wait_for
from tests.windows.support import CTRL_BREAK, CTRL_C, PATIENCE, UNDER_WINE, in_a_console, outrigger, press

# Wine ends a program on Ctrl-Break, whatever its handler. There the signal is raised as Windows' C library raises it.
RAISES_BREAK = """
import signal, sys, threading
from proxy.cli import main
threading.Thread(target=lambda: sys.stdin.read(1) and signal.raise_signal(signal.SIGBREAK), daemon=True).start()
main()
"""
READS_ITS_CONSOLE = """
import asyncio, os, pathlib, sys, structlog, win32console, win32file
from proxy.config.models import Log
from proxy.observe.log import LogWriter
async def main():
    writer = LogWriter(os.open("CONOUT$", os.O_RDWR), Log())
    structlog.get_logger().info("Łódź")
    writer.close()
asyncio.run(main())
handle = win32file.CreateFile("CONOUT$", win32file.GENERIC_READ, 3, None, win32file.OPEN_EXISTING, 0, None)
text = win32console.PyConsoleScreenBufferType(handle).ReadConsoleOutputCharacter(80, win32console.PyCOORDType(0, 0))
pathlib.Path(sys.argv[1]).write_text(text, "utf-8")
"""


def test_demo():
    done = outrigger("demo")
    assert (done.returncode, done.stderr) == (0, b"")
    rows = [[cell.strip() for cell in line.replace("|", "│").split("│")] for line in done.stdout.decode().splitlines()]
    through = {row[1]: row[3] for row in rows if len(row) == 5}
    assert (done.stdout.count(b"FAILS"), done.stdout.count(b" ok\n")) == (3, 3)
    assert int(through["Calls that succeeded"].split()[0]) > 190


def test_kill_leaves_open_writes_listed_and_jobs_delivered_once(start, api, keep):
    server = api(hang, hang, 201)
    routes = [{"match": "POST /jobs", "outbox": {"after": 0}}]
    proxy = start(hosts={HOST: {"routes": routes}})
    keep(Client(proxy.port)).send(message("POST", f"{server.url}/direct", body=b"direct"))
    wait_for(lambda: server.calls, PATIENCE)
    assert [post(proxy, f"{server.url}/jobs", body=body).status for body in (b"a", b"b\r\n\x1a\n", b"c")] == [202] * 3
    wait_for(lambda: len(server.calls) == 2, PATIENCE)
    assert proxy.journal() == []  # they are under way in a living process

    family = proxy.family()
    for process in family:
        process.kill()
    psutil.wait_procs(family, PATIENCE)
    listed = [(entry["state"], entry["path"]) for entry in proxy.journal()]
    assert listed == [("unknown", "/direct"), ("unknown", "/jobs")]

    proxy.start()
    wait_for(lambda: len(server.calls) == 4, PATIENCE)
    jobs = json.loads(proxy.run("outbox", "--json", "--all").stdout)
    assert sorted(job["state"] for job in jobs) == ["delivered", "delivered", "unknown"]
    assert [call.body for call in server.calls] == [b"direct", b"a", b"b\r\n\x1a\n", b"c"]
    assert proxy.run("outbox", "drop", "--state", "unknown", "--saved").returncode == 0
    wait_for(lambda: proxy.metric("outbox_jobs") == 0, PATIENCE)


def test_file_that_is_saved_as_notepad_saves_it_is_reloaded(start, api):
    proxy, server = start(), api()
    assert get(proxy, server.url).status == 200
    text = proxy.file.read_text().replace("server:", "server:\n  unlisted: deny")
    proxy.file.write_text(text, "utf-8-sig", newline="\r\n")
    proxy.logged("config_loaded", 2)
    assert get(proxy, server.url).status == 403


@pytest.mark.parametrize("key", [CTRL_C, CTRL_BREAK], ids=["ctrl-c", "ctrl-break"])
def test_key_stops_it_after_the_write_under_way(api, keep, key):
    proxy, go_on = Outrigger(), threading.Event()
    server = api([lambda call: go_on.wait(PATIENCE) and None, 201])
    raises = UNDER_WINE and key == CTRL_BREAK
    with proxy.output.open("ab") as output:
        words = ("-c", RAISES_BREAK) if raises else ("-m", "proxy")
        proxy.process = in_a_console(
            *words, "run", "-c", proxy.file, stdin=subprocess.PIPE, stdout=output, stderr=output
        )
    try:
        wait_for(proxy.is_ready, PATIENCE)
        writing = keep(ThreadPoolExecutor()).submit(post, proxy, server.url)
        wait_for(lambda: server.calls, PATIENCE)
        if raises:
            proxy.process.stdin.write(b"x")
            proxy.process.stdin.close()
        else:
            press(key, proxy.process)
        assert proxy.logged("stopping")[0]["under_way"] == 1
        go_on.set()
        assert (writing.result().status, proxy.process.wait(PATIENCE)) == (201, 0)
    finally:
        go_on.set()
        proxy.__exit__()


def test_port_in_use_is_explained(shared):
    done = shared.run("run")
    assert done.returncode == 2 and "already in use" in done.stderr


def test_clients_that_reset_at_once_leave_it_listening_and_quiet(shared, api):
    for _ in range(100):
        with socket.create_connection((HOST, shared.port)) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("HH", 1, 0))
    assert get(shared, api().url).status == 200 and shared.logged("call")
    assert b"\r" not in shared.output.read_bytes()


def test_listener_outlives_an_accept_that_fails(monkeypatch, caplog):
    """Whether a reset comes early enough for this is a race, so the fault is put where asyncio meets it."""
    register, faults = asyncio.IocpProactor._register, [OSError(0, "The network name is gone", None, 64)]

    def failing_once(self, overlapped, target, finish):
        def finish_or_fail(*arguments):
            if finish.__name__ == "finish_accept" and faults:
                raise faults.pop()
            return finish(*arguments)

        return register(self, overlapped, target, finish_or_fail)

    async def serve():
        accepted = asyncio.Queue()
        async with await asyncio.start_server(lambda _, writer: accepted.put_nowait(writer.close()), HOST, 0) as server:
            port = server.sockets[0].getsockname()[1]
            assert [await asyncio.to_thread(is_listening, port) for _ in range(2)] == [True, True]
            await asyncio.wait_for(accepted.get(), PATIENCE)

    monkeypatch.setattr(asyncio.IocpProactor, "_register", failing_once)
    loop.run(serve())
    assert not faults and not caplog.records


def test_output_is_utf_8_with_no_carriage_returns(tmp_path):
    done = outrigger("env", "--shell", "powershell", env={"OUTRIGGER_STATE_DIR": str(state := tmp_path / "Łódź")})
    lines = done.stdout.decode().split("\n")
    assert f"$env:SSL_CERT_FILE = '{state / 'public/bundle.pem'}'" in lines


def test_console_shows_the_logs_own_letters(tmp_path):
    assert in_a_console("-c", READS_ITS_CONSOLE, shown := tmp_path / "shown").wait(PATIENCE) == 0
    assert "Łódź" in shown.read_text("utf-8")
