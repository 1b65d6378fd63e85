"""`outrigger rehearse` with a real program and a real API."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.peers import answer
from tests.support.programs import HOST, OUTRIGGER, Outrigger, unused_port, wait_for

PROGRAM = """
import json, os, sys, time, urllib.request
url, given = sys.argv[1], json.loads(sys.argv[2])
print("exporting")
for n in range(int(open(given["count_in"]).read()) if "count_in" in given else 3):
    for _ in range(given.get("tries", 2)):
        body = json.dumps({"order_no": f"A{n}", "sent_at": time.time()}).encode()
        request = urllib.request.Request(url + "/orders", body, given.get("headers", {}), method=given.get("method"))
        try:
            urllib.request.urlopen(request, timeout=given.get("timeout", 10))
            break
        except OSError:
            pass
    else:
        if given.get("stops"):
            sys.exit(4)
"""
ONCE = {"reference": {"json": "order_no"}, "once": True}


def export(url, **given):
    return sys.executable, "-c", PROGRAM, url, json.dumps(given)


def words_for(faults, options, program):
    return ["--test-host", HOST, *(f"--fault={fault}" for fault in faults.split()), *options, "--", *program]


def rehearse(faults, program, *options, proxy=None, **policy):
    return (proxy or Outrigger(hosts={HOST: policy})).run("rehearse", *words_for(faults, options, program))


def counts(faults, program, *options, **settings):
    """The exit status, and each run's figures that are not 0."""
    done = rehearse(faults, program, "--json", *options, **settings)
    assert done.returncode < 2, done.stderr
    keys = "saved_twice", "listed", "stopped", "lost"
    return done.returncode, [{key: run[key] for key in keys if run[key]} for run in json.loads(done.stdout)["runs"]]


def refusal(program, *options, faults="reply_lost", **settings):
    done = rehearse(faults, program, *options, **settings)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


@pytest.mark.parametrize(
    ("fault", "calls", "twice"),
    [("reply_lost", 4, 1), ("error_after_save", 4, 1), ("call_lost", 3, 0), ("throttled", 3, 0)],
)
def test_fault_strikes_the_second_write_and_the_count_is_the_apis(api, fault, calls, twice):
    erp = api(201)
    assert counts(fault, export(erp.url)) == (twice, [{"saved_twice": 1} if twice else {}])
    assert [json.loads(call.body)["order_no"] for call in erp.calls[3:]] == ["A0", *["A1"] * (calls - 2), "A2"]


@pytest.mark.parametrize("stalls", [False, True], ids=["calm", "the proxy stalls"])
def test_slow_reply_measures_the_programs_timeout_and_the_resend_fails_it(api, tmp_path, stalls):
    """The program's second begins once the API has the write that is struck. So no other write can time out."""
    impatient = """
import http.client, os, select, signal, sys, time
url, struck, stalls = sys.argv[1:]
for n in range(3):
    for _ in range(2):
        line = http.client.HTTPConnection(os.environ["http_proxy"].removeprefix("http://"))
        line.request("POST", url + "/orders", '{"order_no": "A%d"}' % n)
        while not (os.path.exists(struck) or select.select([line.sock], [], [], 0.02)[0]):
            pass
        if not os.path.exists(struck):
            line.getresponse().read()
            break
        os.remove(struck)
        if stalls == "True":
            os.kill(os.getppid(), signal.SIGSTOP)
        time.sleep(0.7)
        os.kill(os.getppid(), signal.SIGCONT)
        time.sleep(0.3)
        line.close()
"""
    struck = tmp_path / "struck"
    erp = api(*[201] * 4, [lambda _: struck.touch(), 201], 201)
    done = rehearse("slow", (sys.executable, "-c", impatient, erp.url, struck, str(stalls)), "--json")
    assert 0.8 < json.loads(done.stdout)["client_timeout"] < 5 and done.returncode == 1


def test_slow_reply_comes_to_a_program_that_outlasts_the_patience(api):
    done = rehearse("slow", export(api(201).url), "--json", "--patience=200ms")
    assert (json.loads(done.stdout)["client_timeout"], done.returncode) == (None, 0)


@pytest.mark.parametrize(
    ("given", "policy", "expected"),
    [
        ({}, {}, (1, [{"lost": 2}])),
        ({"stops": True}, {}, (0, [{"stopped": 2}])),
        ({}, ONCE, (0, [{"listed": 2}])),
    ],
    ids=["lost", "stopped", "listed"],
)
def test_writes_that_an_outage_keeps_from_the_api(api, given, policy, expected):
    assert counts("outage", export(api(201).url, **given), retry=False, **policy) == expected


def test_jobs_count_once_they_are_drained(api):
    policy = {"outbox": {"after": 0}, "retry": {"backoff": {"max": "100ms"}}}
    assert counts("outage", export(api(201).url), "--outage=1s", **policy) == (0, [{}])


def test_rerun_fails_only_a_route_with_once(api):
    erp = api(201)
    assert counts("rerun", export(erp.url)) == (0, [{"saved_twice": 3}])
    assert counts("rerun", export(erp.url), **ONCE) == (0, [{}])
    assert counts("rerun", export(erp.url), once=True, reference={"json": "sent_at"}) == (1, [{"saved_twice": 3}])


def test_post_that_a_whole_host_calls_repeatable_is_still_counted(api):
    done = rehearse("reply_lost", export(api(201).url, tries=1), retry={"methods": ["POST"]})
    assert done.returncode == 1 and "The proxy sent it again" in done.stdout


def test_repeats_under_one_key_count_once(api):
    assert counts("reply_lost", export(api(201).url), idempotency={"generate": True}) == (0, [{}])


def test_repeats_by_a_repeatable_method_count_once(api):
    assert counts("error_after_save", export(api(201).url, method="PUT")) == (0, [{}])


def test_error_within_a_200_is_not_accepted(api):
    assert "accepted no write" in refusal(export(api(answer(200, b'{"ok": false}')).url))


def test_host_that_the_file_tunnels_is_counted_and_named(api, pki):
    erp = api(201, tls=pki.server())
    proxy = Outrigger(hosts={"localhost": {"https": "tunnel", **pki.trusted}})
    done = rehearse("reply_lost", export(erp.url), "--test-host=localhost", proxy=proxy)
    assert done.returncode == 1 and "only tunnelled" in done.stdout


def test_call_to_another_host_ends_the_rehearsal_and_the_program(api, tmp_path):
    erp, script = api(201), f'echo $$ > {tmp_path}/pid; "$@"; sleep 100'
    said = refusal(("sh", "-c", script, "sh", *export(erp.url.replace(HOST, "localhost"))))
    assert f"--test-host localhost:{erp.port}" in said and not erp.connections
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_token_endpoint_has_to_be_a_test_host_too(api):
    erp, tokens = api(201), api(answer(200, b'{"access_token": "t"}'))
    oauth2 = {"token_url": tokens.url.replace(HOST, "localhost"), "client_id": "a", "client_secret": "b"}
    assert "--test-host localhost" in refusal(export(erp.url), oauth2=oauth2) and not tokens.connections


def test_rotated_token_is_kept_in_the_real_store(api):
    def rotate(call):
        return answer(200, json.dumps({"access_token": "t", "refresh_token": f"r{len(tokens.calls)}"}).encode())

    erp, tokens = api(201), api(rotate)
    proxy = Outrigger(hosts={HOST: {"oauth2": {"token_url": tokens.url, "client_id": "a", "refresh_token": "r0"}}})
    rehearse("call_lost", export(erp.url), proxy=proxy)
    assert proxy.run("exec", "--", *export(erp.url)).returncode == 0
    used = [call.body.decode().partition("refresh_token=r")[2].partition("&")[0] for call in tokens.calls]
    assert used == [str(n) for n in range(len(used))] and used


def test_real_stores_are_left_alone(api):
    away = f"{HOST}:{unused_port()}"
    server = {"redis": f"redis://{away}", "database": f"postgresql://{away}/a", "outbox_key": "k"}
    proxy = Outrigger(server=server, hosts={HOST: ONCE | {"rate_limit": "3/day"}})
    assert counts("call_lost", export(api(201).url, tries=1), proxy=proxy) == (0, [{"listed": 1}])
    assert not list(proxy.state.glob("*.db"))


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        (
            "echo no such table; exit 3",
            [],
            "exits with 3 with no fault. So there is no verdict. Its last lines:\n  no such",
        ),
        (r"printf '\033[31mERROR\033[0m  \n'; exit 1", [], "lines:\n  ERROR\n"),
        ("true", [], "No call reached the proxy"),
        ("sleep 100", ["--timeout=300ms"], "did not end"),
        ("true", ["--before=exit 7"], "--before exits with 7"),
    ],
    ids=["fails", "colours", "no call", "never ends", "before"],
)
def test_program_that_cannot_be_judged_gets_the_cause(script, options, cause):
    assert cause in refusal(("sh", "-c", script), *options)


def test_program_that_only_reads_is_not_judged(api):
    assert "made no write." in refusal(export(api(200).url, method="GET"))


def test_exempt_endpoint_is_not_counted(api):
    assert "--repeats exempts" in refusal(export(api(201).url), "--repeats", "POST /orders")


@pytest.mark.parametrize("step", [-3, -1, 1])
def test_program_that_does_other_work_each_time_is_not_judged(api, tmp_path, step):
    (count := tmp_path / "count").write_text(str(3 - step))
    before = f"--before=echo $(($(cat {count}) + {step})) > {count}"
    assert "other work" in refusal(export(api(201).url, count_in=str(count)), before)


def test_server_that_still_has_the_last_runs_orders_gives_no_verdict(api):
    assert "other work" in refusal(export(api(201, 201, 201, 409).url, tries=1))


def test_interrupt_gives_the_results_so_far(api):
    erp, proxy = api(201), Outrigger()
    words = words_for("reply_lost slow", ["--json"], export(erp.url, timeout=60))
    line = [*OUTRIGGER, "rehearse", "-c", proxy.file, *words]
    with subprocess.Popen(line, stdout=subprocess.PIPE, env=proxy.env, start_new_session=True) as process:
        wait_for(lambda: len(erp.calls) == 3 + 4 + 2, 60)
        process.send_signal(signal.SIGINT)
        assert [run["fault"] for run in json.loads(process.communicate(timeout=30)[0])["runs"]] == ["reply_lost"]


def test_suggested_file_cures_the_duplicates_and_is_as_private_as_the_file(api, tmp_path):
    proxy, erp, better = Outrigger(), api(201), tmp_path / "better.yaml"
    proxy.file.chmod(0o600)
    assert counts("reply_lost", export(erp.url), "--suggest", better, proxy=proxy)[0] == 1
    assert "A1" not in better.read_text() and better.stat().st_mode & 0o777 == 0o600
    proxy.file = better
    assert counts("reply_lost rerun", export(erp.url), proxy=proxy) == (0, [{}, {}])
    assert "exists" in refusal(export(erp.url), "--suggest", better, proxy=proxy)


@pytest.mark.parametrize(("ignore", "is_refused"), [([], True), (["sent_at"], False)])
def test_program_that_once_keeps_from_running_again_is_told_so(api, ignore, is_refused):
    done = rehearse("rerun", export(api(201).url, stops=True), idempotency={"ignore": ignore}, **ONCE)
    said = ["cannot be run again" in done.stdout, "fails when it is run again" in done.stdout]
    assert (done.returncode, said) == (0, [is_refused] * 2)


def test_test_server_that_is_down_is_named_as_the_cause():
    program = export(f"http://{HOST}:{unused_port()}", stops=True)
    assert "no write reached the test server" in refusal(program, retry=False)


def test_lines_are_printed_for_a_file_that_cannot_be_edited(api, tmp_path):
    proxy, better = Outrigger(), tmp_path / "better.yaml"
    proxy.file.write_text(f"{proxy.file.read_text()}\n---\n")
    done = rehearse("reply_lost", export(api(201).url), "--suggest", better, proxy=proxy)
    assert done.returncode == 2 and "once: true" in done.stderr and not better.exists()
