"""What version 0.2.0 stored opens whole, and does its work. The names are those of released_0_2/requests.json."""

import time
from contextlib import ExitStack

import pytest

from tests.support.peers import Api, message
from tests.support.programs import wait_for
from tests.support.released import CLIENTS, REQUESTS, Released

PATIENCE = 30  # a database that has just started takes the dead proxy for alive, for the length of a lease
WAITING = [name for name in REQUESTS if name.startswith("waiting-")]
TO_BE_SENT = [*WAITING, "sending-key", "sending-to-resend", "unknown-job-to-resend"]
TO_BE_DELIVERED = [*TO_BE_SENT, "unknown-job-to-find"]
CHANGED_BY_AN_ATTEMPT = ("state", "attempts", "status", "error")
STILL_AHEAD = ("waiting-overtaken", "overtaken", True, False)  # a newer write waits behind it, and has not gone past


@pytest.fixture(params=["sqlite", "postgresql"])
def old(request, api):
    released = Released(api, request.getfixturevalue("database") if request.param == "postgresql" else None)
    yield released
    if released.proxy.process:
        assert_no_fault(released.proxy)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def serving(request):
    """One running proxy for the tests that change no setting, and touch only writes of their own."""
    database = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with ExitStack() as stack:
        released = Released(lambda answer: stack.enter_context(Api(answer)), database)
        stack.enter_context(released.proxy)
        yield released
        assert_no_fault(released.proxy)


def assert_no_fault(proxy):
    said = proxy.output.read_text()
    assert "internal_error" not in said and "Traceback" not in said, said


def states(old, command, names):
    then, now = old.listed_then(command), old.listed_now(command)
    return [now[then[name]["id"]]["state"] for name in names]


def to_be_sent(old):
    """In a database, nothing shows that the release's instance has ended, so a lookup frees no job that it was sending."""
    return [name for name in TO_BE_SENT if name != "sending-to-resend" or "server" not in old.settings]


def await_deliveries(old):
    wait_for(lambda: len(old.hosts.writes) >= len(to_be_sent(old)), PATIENCE)
    wait_for(lambda: set(states(old, "outbox", [*to_be_sent(old), "unknown-job-to-find"])) == {"delivered"}, PATIENCE)


def sent(old, name):
    return [call for call in old.hosts.writes if call.name == name]


def differences(old, command, *, moving=()):
    """The released fields that are listed otherwise today. Attempts may have been made for the `moving` jobs."""
    now = old.listed_now(command)
    return [
        (name, field, value, now[row["id"]][field])
        for name, row in old.listed_then(command).items()
        for field, value in row.items()
        if now[row["id"]][field] != value and not (name in moving and field in CHANGED_BY_AN_ATTEMPT)
    ]


def cut_off(*names):
    """The attempt that the kill ended is counted."""
    return [(name, *change) for name in names for change in (("attempts", 0, 1), ("error", None, "outcome_unknown"))]


def test_commands_list_it_as_the_release_did(old):
    wait_for(lambda: states(old, "outbox", ["sending-plain"]) == ["unknown"], PATIENCE)
    assert differences(old, "journal") == []
    assert differences(old, "outbox") == [STILL_AHEAD, *cut_off("sending-plain", "sending-key", "sending-to-resend")]


def test_proxy_changes_nothing_but_the_jobs_that_it_delivers_or_finds_cut_off(old, keep):
    keep(old.proxy)
    await_deliveries(old)
    assert old.proxy.stop() == 0
    assert differences(old, "journal") == []
    assert differences(old, "outbox", moving=TO_BE_DELIVERED) == [STILL_AHEAD, *cut_off("sending-plain")]
    entries, jobs = ({row["id"] for row in old.listed_then(command).values()} for command in ("journal", "outbox"))
    assert old.listed_now("outbox").keys() == jobs and old.listed_now("journal").keys() <= entries | jobs


def test_waiting_jobs_are_delivered_once_whole_and_in_order(old, keep):
    old.proxy.configure(**old.settings, clients=CLIENTS)
    keep(old.proxy)
    await_deliveries(old)
    arrived = {call.name: call for call in old.hosts.writes}
    assert sorted(call.name for call in old.hosts.writes) == sorted(to_be_sent(old))
    for name, call in arrived.items():
        first_line, *fields = REQUESTS[name].partition(b"\r\n\r\n")[0].decode().split("\r\n")
        assert f"{call.method} {call.target} HTTP/1.1" == first_line.replace("depot.test", "backend.test/v2")
        assert call.body == b'{"number": "%s"}' % name.encode()
        for field, value in (line.lower().split(": ") for line in fields):
            if field not in ("host", "proxy-authorization", "transfer-encoding"):
                assert call.headers[field].lower() == value
    assert list(arrived).index("waiting-overtaken") < list(arrived).index("waiting-newer")


def test_held_rejected_and_expired_jobs_keep_their_requests(old, keep):
    names, then = (
        ["held-moved", "held-overtaken", "rejected", "expired", "unknown-job-plain"],
        old.listed_then("outbox"),
    )
    keep(old.proxy)
    done = old.proxy.run("outbox", "retry", *(then[name]["id"] for name in names), "--force", "--not-saved")
    assert done.returncode == 0, done.stderr
    wait_for(lambda: set(states(old, "outbox", names)) == {"delivered"}, PATIENCE)
    assert [len(sent(old, name)) for name in names] == [1] * len(names)


def test_open_entries_stop_their_resends(serving):
    names = [
        "unknown-dedupe",
        "unknown-dedupe-reference",
        "unknown-dedupe-credential",
        "unknown-dedupe-signed",
        "missed-dedupe",
        "missed-dedupe-reference",
        "killed-dedupe",
    ]
    today = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()).encode()
    for name in names:
        signed_anew = REQUESTS[name].replace(b"20200101T000000Z", today).replace(b"20200101", today[:8])
        reply = serving.send(signed_anew.replace(b"0" * 64, b"f" * 64))
        assert (name, reply.code_word, sent(serving, name)) == (name, "outcome_unknown", [])


def test_named_clients_entry_stops_its_resend(old, keep):
    old.proxy.configure(**old.settings, clients=CLIENTS)
    keep(old.proxy)
    name = "unknown-named-client"
    assert (old.send(REQUESTS[name]).code_word, sent(old, name)) == ("outcome_unknown", [])


def test_entries_made_without_dedupe_stop_their_resends_by_reference_once_it_is_set(old, keep):
    old.settings["hosts"]["erp.test"]["idempotency"] = {"dedupe": "1h"}
    old.proxy.configure(**old.settings)
    keep(old.proxy)
    names = ["unknown-reference", "killed-reference", "noted-reference"]
    wait_for(lambda: set(states(old, "journal", names)) == {"unknown"}, PATIENCE)
    for name in names:
        assert (name, old.send(REQUESTS[name]).code_word, sent(old, name)) == (name, "outcome_unknown", [])


def test_resend_of_an_entry_with_a_key_goes_under_that_key_and_closes_it(serving):
    names = ["unknown-key", "unknown-dedupe-key", "unknown-dedupe-generated-key", "missed-dedupe-key"]
    for name in names:
        assert serving.send(REQUESTS[name]).status == 201
        keys = [call.headers["idempotency-key"] for call in sent(serving, name)]
        assert keys == [serving.listed_then("journal")[name]["idempotency_key"]]
    wait_for(lambda: set(states(serving, "journal", names)) == {"saved"}, PATIENCE)


def test_entry_that_was_closed_overtaken_or_missing_lets_its_resend_go(serving):
    for name in ["closed", "closed-not-saved", "unknown-overtaken", "missing"]:
        assert (name, serving.send(REQUESTS[name]).status, len(sent(serving, name))) == (name, 201, 1)
    assert states(serving, "journal", ["missing"]) == ["not_saved"]


def test_resend_of_a_write_that_a_lookup_finds_gets_the_record(serving):
    reply = serving.send(REQUESTS[name := "unknown-to-find"])
    assert (reply.headers["Outrigger-Looked-Up"], sent(serving, name)) == ("true", []) and name.encode() in reply.body


def test_resend_of_a_write_that_the_release_found_is_refused_as_saved(serving):
    assert "was saved" in serving.send(REQUESTS[name := "found-untold"]).error["message"] and not sent(serving, name)


def test_old_control_proves_an_entry_missing(old, keep):
    keep(old.proxy)
    assert old.send(REQUESTS["unknown-to-resend"]).status == 201
    assert len(sent(old, "unknown-to-resend")) == 1 and "found-untold" in old.hosts.looked_up


def test_lookups_settle_unknown_jobs_with_the_old_controls(old, keep):
    keep(old.proxy)
    await_deliveries(old)
    names = ["unknown-job-to-find", "unknown-job-to-resend", "sending-to-resend"]
    assert [len(sent(old, name)) for name in names] == [name in to_be_sent(old) for name in names]
    assert "delivered-control-at-bank" in old.hosts.looked_up  # nothing else was ever saved at that host


@pytest.mark.parametrize("clients", [None, CLIENTS], ids=["by address", "named"])
def test_copy_joins_a_job_that_waits(old, keep, clients):
    names = ["waiting-reference", "waiting-key", "waiting-chunked", "waiting-upstream-path", "waiting-unanswered"]
    if clients:
        names = ["waiting-named-client"]
        old.proxy.configure(**old.settings, clients=clients)
    old.hosts.is_up = False
    keep(old.proxy)
    for name in names:
        reply = old.send(REQUESTS[name])
        assert (name, reply.status, reply.headers["Outrigger-Job"]) == (
            name,
            202,
            old.listed_then("outbox")[name]["id"],
        )
    old.hosts.is_up = True
    await_deliveries(old)
    assert sorted(call.name for call in old.hosts.writes) == sorted(to_be_sent(old))


def test_copy_of_a_delivered_job_gets_its_reply(serving):
    for name in ["delivered-reference", "delivered-key"]:
        reply = serving.send(REQUESTS[name])
        assert (reply.status, reply.body, sent(serving, name)) == (201, f"saved {name}".encode(), [])


def test_copy_of_an_answered_job_with_no_key_or_reference_is_a_new_write(old, keep):
    keep(old.proxy)
    assert old.send(REQUESTS["waiting-plain"]).status == 202
    wait_for(lambda: len(sent(old, "waiting-plain")) == 2, PATIENCE)


def test_replies_are_fetched_by_the_old_ids(serving):
    for name, wanted in {
        "delivered-plain": (201, b"saved delivered-plain"),
        "rejected": (422, b"no such article"),
    }.items():
        url = f"http://shop.test/.well-known/outrigger/jobs/{serving.listed_then('outbox')[name]['id']}"
        reply = serving.send(message("GET", url))
        assert (reply.status, reply.body) == wanted


def test_rotated_refresh_token_is_used(serving):
    (call,) = wait_for(lambda: sent(serving, "waiting-oauth2"), PATIENCE)
    assert (
        serving.hosts.refresh_tokens_seen
        == [serving.rotated_token]
        != [serving.settings["hosts"]["crm.test"]["oauth2"]["refresh_token"]]
    )
    assert call.headers["authorization"] == "Bearer new-access"
