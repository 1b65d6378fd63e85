"""After a delay that the proxy caused, a write that differs only in clock readings and nonces is a resend."""

import json
from asyncio import sleep
from datetime import UTC, datetime, timedelta, timezone
from email.utils import formatdate
from hashlib import sha256
from math import inf

import pytest

from proxy.policy.clock_readings import offsets_of, split_at_readings
from proxy.writes.resemblance import resemblance_of
from tests.support.simulation.disk import IN_DOUBT, SUCCEEDS, Fate
from tests.support.simulation.stage import on_stage, together

NOW = 1_798_761_600.25
DELHI = datetime.fromtimestamp(NOW, timezone(timedelta(hours=5.5)))


def is_a_reading(text):
    return any(offsets_of(one, NOW) for one in split_at_readings(text, NOW)[1])


@pytest.mark.parametrize(
    "text",
    [
        *(str(int(NOW * scale)) for scale in (1, 1e3, 1e6, 1e9)),
        str(NOW),
        str(int(NOW * 1e7) + 621_355_968_000_000_000),
        f"{NOW / 86_400 + 25_569:.8f}",
        DELHI.isoformat(),
        formatdate(NOW, usegmt=True),
        *(format(DELHI, way) for way in ("%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M %p", "%Y%m%d%H%M%S", "%H:%M:%S")),
        *(format(DELHI, way) for way in ("%Y-%m-%d-%H-%M-%S", "%Y_%m_%d_%H_%M_%S", "%Y%m%d%H%M%S%f")),
        "Jan 1, 2027, 5:30:00 AM",
        "1.79876160025E9",
        f"{datetime.fromtimestamp(NOW, UTC):%Y%m%dT%H%M%SZ}",
    ],
)
def test_these_are_readings_of_the_clock(text):
    assert is_a_reading(text)


@pytest.mark.parametrize(
    "text", ["4711", "2027-01-01", "2026-12-01T00:00:00", str(int(NOW - 3600)), "-5", "9" * 19, "9" * 400, "99:99:99"]
)
def test_these_are_not(text):
    assert not is_a_reading(text)


def resemble(template, first, second):
    earlier = resemblance_of(None, template.replace("@", first), (), NOW)
    return resemblance_of(None, template.replace("@", second), (), NOW + 3).is_resend_of(earlier)


@pytest.mark.parametrize(
    "template",
    [
        '{"clientNonce": "@"}',
        "a=1&nonce_str=@&api_sig=@",
        "x-ca-nonce: @\n",
        '\nname="nonce"\n@',
        "<order nonce='@'/>",
        "<nonce_str><![CDATA[@]]></nonce_str><sign><![CDATA[@]]></sign>",
        r'{"payload": "{\"nonce\": \"@\"}"}',
        'x-wsse: UsernameToken PasswordDigest="@", Nonce="@"',
        '<a:MessageID>urn:uuid:@</a:MessageID><o:Password Type="p#PasswordDigest">@</o:Password><o:Nonce>@</o:Nonce>',
    ],
)
def test_these_change_with_each_try(template):
    assert resemble(template, "ab" * 16, "cd" * 16)


@pytest.mark.parametrize(
    ("template", "first", "second"),
    [
        ('{"messageId": "@"}', "ab" * 16, "cd" * 16),
        ("<Ack><MessageId>@</MessageId></Ack>", "17", "18"),
        ('{"amount": 5, "sign": "@"}', "+", "-"),
        ('{"signature": "@"}', "Ann", "Bob"),
        ('{"annonce_id": @}', "17", "18"),
        ('{"nonCentral": @}', "true", "false"),
        ('{"amount": 5, "payment_method_nonce": "@"}', "ab" * 16, "cd" * 16),
        ("nonce=1|item=@", "bolt", "nut"),
        ('{"slot": "2027-01-01T@"}', "09:00", "09:05"),
    ],
)
def test_these_tell_two_writes_apart(template, first, second):
    assert not resemble(template, first, second)


def test_timestamp_counts_beside_any_number_of_long_ids():
    assert resemble(f"@ {list(range(4_500_000_000, 4_500_002_000))}", str(NOW), str(NOW + 3))


async def order(stage, timeout=600, **fields):
    body = {"item": "bolt", "at": int(stage.date() * 1000), "nonce": stage.random.getrandbits(64), **fields}
    return await stage.post("/orders", timeout, json.dumps(body).encode())


async def leave_a_delayed_order(stage, **fields):
    await stage.get()
    stage.script((2, 201))
    await order(stage, timeout=2.3, **fields)


@on_stage(rate_limit="1/s")
async def test_resend_with_a_new_timestamp_gets_the_first_reply_and_the_entry_stays_open(stage):
    await leave_a_delayed_order(stage)
    assert ((await order(stage)).status, len(stage.requests)) == (201, 2)
    await sleep(1)
    (entry,) = stage.journal()
    assert "clock readings" in entry.note


@on_stage(rate_limit="1/s")
async def test_any_other_difference_makes_a_new_write(stage):
    await leave_a_delayed_order(stage)
    await order(stage, item="nut")
    assert len(stage.requests) == 3


@on_stage(rate_limit="1/s", idempotency={"ignore": ["Authorization"]})
async def test_so_does_another_credential_even_if_the_file_would_ignore_it(stage):
    await stage.get()
    stage.script((2, 201))
    await stage.post(timeout=2.3, headers={"Authorization": "Bearer ann"})
    await stage.post(headers={"Authorization": "Bearer bob"})
    assert len(stage.requests) == 3


@on_stage(rate_limit="1/s", reference={"json": "at"})
async def test_so_does_another_reference_even_if_it_looks_like_a_timestamp(stage):
    await leave_a_delayed_order(stage)
    await order(stage)
    assert len(stage.requests) == 3


@on_stage(rate_limit="1/s")
async def test_it_counts_for_two_minutes(stage):
    await leave_a_delayed_order(stage)
    await sleep(125)
    await order(stage)
    assert len(stage.requests) == 3


@on_stage(rate_limit="1/s")
async def test_it_leaves_the_memory_although_later_ones_keep_its_path_watched(stage):
    await leave_a_delayed_order(stage)
    under_way = stage.parts.writes.under_way
    under_way.watch_until("http://api.test", "/orders", inf)
    await sleep(10)
    assert under_way._left
    await sleep(240)
    assert not under_way._left


@on_stage()
async def test_write_that_the_proxy_did_not_delay_is_not_its_business(stage):
    stage.script((3, 201))
    await order(stage, timeout=2.3)
    await order(stage)
    assert len(stage.requests) == 2


@on_stage(rate_limit="1/s")
async def test_hash_of_the_body_changes_with_its_timestamp(stage):
    await stage.get()
    stage.script((2, 201))
    for timeout in (2.3, 600):
        body = b"bolt %f" % stage.date()
        await stage.post("/orders", timeout, body, headers={"Content-Digest": sha256(body).hexdigest()})
    assert len(stage.requests) == 2


@on_stage(rate_limit="100/s")
async def test_each_of_a_batch_is_remembered_although_its_number_has_ten_digits(stage):
    await together(stage.get() for _ in range(100))
    stage.script((3, 201))
    for timeout in (2.3, 600):
        await together(order(stage, timeout, number=4_500_000_000 + n) for n in range(60))
    assert len(stage.requests) == 160


@pytest.mark.parametrize(("second", "sent"), [(b"a", 1), (b"b", 2)])
@on_stage(rate_limit="1/s")
async def test_body_that_is_too_large_to_read_has_to_be_the_very_same(stage, second, sent):
    await stage.get()
    stage.script((2, 201))
    for letter, timeout in ((b"a", 2.3), (second, 600)):
        await stage.post(f"/scans?at={stage.date()}", timeout, letter * 300_000)
    assert len(stage.requests) == 1 + sent


async def _hang_up_on_a_held_write(stage, **options):
    stage.script(200, (1, 201), 201)
    await stage.get()
    await stage.post(timeout=2.5, **options)


@on_stage(rate_limit="1/2s", reference={"json": "no"})
async def test_resend_with_a_reference_and_a_new_login_is_refused(stage):
    await _hang_up_on_a_held_write(stage, body=b'{"no": 7}', headers={"Authorization": "Bearer first"})
    again = await stage.post(body=b'{"no": 7}', headers={"Authorization": "Bearer second"})
    assert (again.error, len(stage.requests)) == ("duplicate", 2)


@on_stage(rate_limit="1/2s")
async def test_copy_that_comes_to_the_next_process_gets_the_reply(stage):
    await _hang_up_on_a_held_write(stage)
    await sleep(2)
    await stage.restart_with()
    assert ((await stage.post()).status, len(stage.requests)) == (201, 2)


@on_stage(outbox={"after": 1})
async def test_listing_of_a_resend_survives_a_commit_that_was_made_in_doubt(stage):
    stage.script((3, 201))
    await order(stage, timeout=0.7)
    await sleep(5)
    fates = iter([SUCCEEDS, Fate(error=IN_DOUBT)])  # the first commit lets it join
    stage.store.fate_of = lambda writes: next(fates, SUCCEEDS) if writes else SUCCEEDS
    await order(stage)
    await sleep(10)
    assert ([entry.state.shown for entry in stage.journal()], len(stage.requests)) == (["not_saved"], 1)


@on_stage(rate_limit="1/s")
async def test_of_copies_that_take_one_missed_reply_at_once_all_but_one_are_listed(stage):
    stage.script(200, (3, 201))
    await stage.get()
    await stage.post(timeout=2)
    await sleep(5)
    await together(stage.post() for _ in range(3))
    await sleep(1)
    assert ([entry.state.shown for entry in stage.journal()], len(stage.requests)) == (["not_saved"] * 2, 2)
