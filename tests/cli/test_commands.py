import json
import os
import pty
import re
import signal
import subprocess
import sys

import psutil
import pytest

from proxy import __version__
from tests.support.programs import OUTRIGGER, Outrigger, outrigger, wait_for


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_help_has_an_example_for_each_command_and_imports_no_server():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "proxy", "--help"], capture_output=True, text=True)
    listed = re.findall(r"^    (\w+)", done.stdout, re.M)
    assert "rehearse" in listed and listed == re.findall(r"^  outrigger (\w+)", done.stdout, re.M)
    assert not re.search("aiohttp|pydantic|asyncio|rich", done.stderr) and __version__ in outrigger("--version").stdout


@pytest.mark.parametrize(
    "line",
    [
        "check -c nowhere.yaml",
        "-c . check",
        "run --listen x:y",
        "exec",
        "exec --timeout x -- true",
        "explain ftp://a",
        "report nowhere",
        "journal resolve",
        "wat",
    ],
)
def test_bad_call_exits_with_2_and_no_traceback(line):
    done = outrigger(*line.split())
    assert (done.returncode, done.stdout) == (2, "") and done.stderr and "Traceback" not in done.stderr


def test_check_says_which_hosts_are_intercepted():
    said = Outrigger(hosts={"a.test": {}, "b.test": {"https": "tunnel"}}).run("check").stdout
    assert "intercepted for: a.test\n" in said and "for: b.test, every other host\n" in said


def test_explain_gives_each_value_its_line_and_hides_secrets():
    proxy = Outrigger(env={"TENANT": "hunter2"})
    proxy.file.write_text(
        'defaults:\n  timeouts: {total: 25s}\n  upstream_proxy: http://ann:hunter2@corp:8080\nhosts:\n  "*.a.test":\n'
        '    rate_limit: 100/min\n    headers: {set: {X-Tenant: "${TENANT}", X-Api-Key: hunter2}}\n'
        "    oauth2: {token_url: 'https://t.test/?key=hunter2', client_id: a, client_secret: hunter2}\n"
        "    routes:\n      - match: POST /search\n        retry: {methods: POST}\n        rate_limit: 2/s\n"
    )
    said = proxy.run("explain", "post", "https://x.a.test/search?token=hunter2", "--json").stdout
    explained = json.loads(said)
    found = {name: (one["value"], one["source"].rpartition(":")[2]) for name, one in explained["settings"].items()}
    expected = {
        "timeouts.total": ("25s", "2"),
        "rate_limit.rate": (["100/min"], "6"),
        "route.rate_limit.rate": (["2/s"], "12"),
    }
    assert (expected | {"retry.attempts": (4, "default")}).items() <= found.items() and "hunter2" not in said
    assert (explained["host"], explained["route"], explained["retried"]) == ("*.a.test", "POST /search", True)
    assert "It is not sent again" in proxy.run("explain", "POST", "https://x.a.test/orders").stdout
    assert "NO policy applies" in proxy.run("explain", "https://other.test/").stdout


@pytest.mark.needs("curl")
def test_env_and_ca_set_up_a_shell(start, api):
    proxy = start(hosts={"a.test": {"upstream": api(503, 200).url}})
    settings = proxy.run("env").stdout
    assert subprocess.check_output(f"{settings}\ncurl -sS https://a.test/", shell=True, env=proxy.env) == b"ok"
    assert proxy.run("ca").stdout == proxy.admin("/ca.pem")[1]


def test_exec_passes_input_output_and_status_through():
    proxy = Outrigger()
    done = proxy.run("exec", "--", "sh", "-c", "cat; ulimit -n; exit 7", input="hi\n")
    assert (done.returncode, done.stdout) == (7, "hi\n" + subprocess.check_output("ulimit -n", shell=True, text=True))
    assert [proxy.run("exec", "--", *words).returncode for words in (["sh", "-c", "kill $$"], ["no-such-program"])] == [
        143,
        127,
    ]


def test_signals_reach_the_program():
    """The program first waits for the proxy's answer: under nohup, SIGHUP gets its handler only after the start."""
    numbers = [int(number) for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGINT, signal.SIGTERM)]
    code = f"""import os, signal, socket
signal.pthread_sigmask(signal.SIG_BLOCK, {numbers})
with socket.create_connection(("127.0.0.1", os.environ["http_proxy"].rpartition(":")[2])) as line:
    line.sendall(b"GET http://a.test/ HTTP/1.1\\r\\nHost: a.test\\r\\n\\r\\n")
    line.recv(1)
print(flush=True)
for _ in {numbers}:
    print(signal.sigtimedwait({numbers}, 30).si_signo, flush=True)
exit(9)"""
    proxy = Outrigger(server={"unlisted": "deny"})
    command = [*OUTRIGGER, "exec", "-c", proxy.file, "--", sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        process.stdout.readline()
        for number in numbers:
            process.send_signal(number)
            assert process.stdout.readline() == f"{number}\n"
        assert process.wait(30) == 9


def test_signal_that_comes_just_as_the_program_starts_reaches_it():
    code = """import os, signal, subprocess
from proxy.app import loop, program
class Popen(subprocess.Popen):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        os.kill(os.getpid(), signal.SIGTERM)
subprocess.Popen = Popen
exit(loop.run(program.run_program(["sleep", "20"], dict(os.environ), 60, lambda: None)))"""
    assert subprocess.call([sys.executable, "-c", code], start_new_session=True) == 128 + signal.SIGTERM


def test_program_under_nohup_outlives_a_hangup():
    proxy = Outrigger()
    program = ["sh", "-c", "kill -HUP $$; echo alive"]
    ignoring = ["sh", "-c", 'trap "" HUP; exec "$@"', "sh"]
    command = [*ignoring, *OUTRIGGER, "exec", "-c", proxy.file, "--", *program]
    assert subprocess.check_output(command, text=True, start_new_session=True) == "alive\n"


@pytest.mark.needs("setsid")
def test_program_can_read_the_terminal():
    proxy, (ours, theirs) = Outrigger(), pty.openpty()
    command = ["setsid", "--ctty", *OUTRIGGER, "exec", "-c", proxy.file, "--timeout", "60", "--", "head", "-n1"]
    os.write(ours, b"typed\n")
    assert subprocess.check_output(command, stdin=theirs) == b"typed\n"
    os.close(ours)
    os.close(theirs)


def test_timeout_ends_the_program_and_its_children_even_if_they_resist():
    script = "(sleep 60 & echo $!); trap '' TERM; sleep 60 & echo $!; wait"
    done = Outrigger().run("exec", "--timeout", "2s", "--", "sh", "-c", script, start_new_session=True)
    assert done.returncode == 124 and len(done.stdout.split()) == 2
    wait_for(lambda: all(is_gone(int(pid)) for pid in done.stdout.split()))


def test_demo_shows_what_it_measured():
    shown = outrigger("demo").stdout
    direct, proxied = map(int, re.search(r"succeeded\D+(\d+) \(\d+%\)\D+(\d+)", shown).groups())
    assert direct < 190 < proxied
    before, _, after = shown.partition("once: true")
    assert (before.count("FAILS"), after.count("FAILS"), after.count(" ok\n")) == (3, 0, 3)
