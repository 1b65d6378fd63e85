"""Each attempt is signed anew, and a stand-in checks the signature and its age."""

import json
import os
import sys
import time
from asyncio import create_task, sleep
from hashlib import sha256

import pytest

from proxy.auth.sigv4 import keys_from_chain
from proxy.clock import iso_time
from proxy.config.extras import require_extras
from proxy.config.load import compile_config
from proxy.config.warnings import doubtful_settings
from proxy.failure import StartError
from tests.support.aws import KEYS, KEYS_AS_VARIABLES, NO_OTHER_KEYS, boto3_client, placeholder, refusal_of
from tests.support.manual import recipe
from tests.support.peers import Client, answer, call, get, message
from tests.support.programs import HOST, Outrigger, outrigger, unused_port, wait_for
from tests.support.secrets import put_secret
from tests.support.simulation.peers import reply
from tests.support.simulation.stage import later, on_stage, together

AWS = {"services": ["sqs", "s3"], **KEYS}


@pytest.fixture(autouse=True)
def no_other_keys(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in NO_OTHER_KEYS.items():
        monkeypatch.setenv(name, value)


def refusals(stage, service="sqs", keys=KEYS):
    """A signature has to be of the moment at which its call was sent."""
    date_at_zero = stage.date() - stage.now() - stage.began
    return [refusal_of(seen, seen.path, service, date_at_zero + seen.at - 0.1, keys) for seen in stage.requests]


@on_stage(aws=AWS, timeouts={"wait": "1h"})
async def test_call_may_wait_for_longer_than_the_clients_signature_lives(stage):
    stage.script(later(600), 200)
    assert (await stage.get(headers=placeholder("sqs"), timeout=900)).status == 200
    assert refusals(stage) == [None, None]


@on_stage(aws=AWS)
async def test_signature_is_made_after_a_slow_connect(stage):
    stage.connect_takes = 3
    await stage.get(headers=placeholder("sqs"))
    assert refusals(stage) == [None]


@on_stage(aws=AWS, outbox=True)
async def test_jobs_outlast_their_signatures_and_a_restart(stage):
    stage.accepts = False
    for number in range(3):
        assert (await stage.post(headers=placeholder("sqs"), body=b"%d" % number)).status == 202
    await sleep(1200)
    stage.kill_and_restart()
    stage.accepts = True
    await sleep(120)
    assert ([seen.body for seen in stage.requests], refusals(stage)) == ([b"0", b"1", b"2"], [None] * 3)


@on_stage(aws=AWS, reference={"json": "n"}, lookup={"url": "/orders/{reference}", "found": {"json": "@"}})
async def test_lookup_is_signed_for_its_own_request(stage):
    stage.script("reset", reply(200, body=b'{"n": 1}'))
    headers = placeholder("s3", **{"X-Amz-Content-Sha256": sha256(b'{"n": 1}').hexdigest()})
    assert (await stage.post("/orders", headers=headers, body=b'{"n": 1}')).status == 200
    assert refusals(stage, "s3") == [None, None]


@pytest.mark.parametrize("service", ["sqs", "s3"])
@on_stage(aws=AWS, upstream="http://real.test/prod", headers={"set": {"X-Amz-Acl": "private"}})
async def test_signature_covers_the_request_as_the_file_has_changed_it(stage, service):
    await stage.post("/a%20b?z=a/b+c&a&a-b=%7E", headers=placeholder(service))
    assert (refusals(stage, service), stage.logged("signature_broken")) == ([None], [])


@on_stage(aws=AWS | {"session_token": None})
async def test_clients_session_token_does_not_go_with_another_key(stage):
    await stage.get(headers=placeholder("sqs", **{"X-Amz-Security-Token": "none"}))
    assert refusals(stage, keys=KEYS | {"session_token": None}) == [None]


@on_stage()
async def test_waiting_call_is_signed_with_the_newest_key(stage, tmp_path):
    stage.script(later(10), 200)
    stage.reload(aws=AWS | {"secret_access_key": put_secret(tmp_path / "key", "old")})
    waiting = create_task(stage.get(headers=placeholder("sqs")))
    await sleep(1)
    stage.reload(aws=AWS | {"secret_access_key": put_secret(tmp_path / "key", KEYS["secret_access_key"])})
    await waiting
    assert refusals(stage) == ["wrong signature", None]


@pytest.mark.parametrize(
    ("method", "path", "headers"),
    [
        ("GET", "/", {}),
        ("GET", "/?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Signature=0", {}),
        ("GET", "/", placeholder("s3", **{"X-Amz-S3session-Token": "own"})),
        ("TRACE", "/", placeholder("sqs")),
    ],
)
@on_stage(aws=AWS)
async def test_call_that_is_not_for_the_proxy_to_sign_passes_unchanged(stage, method, path, headers):
    await stage.call(method, path, headers=headers)
    (seen,) = stage.requests
    assert (seen.path, seen.headers.get("authorization")) == (path, headers.get("Authorization"))
    assert "x-amz-security-token" not in seen.headers


@pytest.mark.parametrize(
    ("headers", "size", "advice"),
    [
        (placeholder("iam"), 1, "aws.services"),
        (placeholder("s3", **{"X-Amz-Content-Sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"}), 1, "chunk by chunk"),
        (placeholder("sqs"), 2 << 20, "retry.max_body"),
    ],
)
def test_call_that_cannot_be_signed_is_neither_sent_nor_stored(shared_signer, api, headers, size, advice):
    server = api()
    with Client(shared_signer.port) as client:
        head = message("POST", server.url + "/", headers | {"Content-Length": size, "Expect": "100-continue"})
        got = client.send(head + b"a" * (size == 1)).reply()
    assert (got.code_word, advice in got.error["message"], server.calls) == ("forbidden", True, [])


@pytest.fixture(scope="module")
def shared_signer():
    with Outrigger(hosts={HOST: {"aws": AWS, "outbox": {"after": 0}, "retry": {"max_body": "1MiB"}}}) as proxy:
        yield proxy


def test_body_on_the_disk_is_signed_by_its_hash(shared_signer, api):
    server, began = api(), time.time()
    call(shared_signer, "GET", server.url + "/", placeholder("sqs"), bytes(range(256)) * 4000)
    assert refusal_of(server.calls[0], "/", "sqs", began) is None


@on_stage(aws=AWS)
async def test_refusal_does_not_show_the_client_the_signature_or_the_session_token(stage):
    def quoting(seen):
        token = seen.headers["x-amz-security-token"]
        return reply(403, body=f"{seen.headers['authorization'][-64:]} {token} {token.encode().hex(' ')}".encode())

    stage.script(quoting)
    assert set((await stage.get(headers=placeholder("s3"))).body) == set(b"* ")


def test_chain_without_keys_fails_the_call_unsent(start, api):
    server, proxy = api(), start(env=NO_OTHER_KEYS, hosts={HOST: {"aws": {"services": "sqs"}}})
    got = get(proxy, server.url + "/", placeholder("sqs"))
    assert (got.code_word, "usual chain" in got.error["message"], server.calls) == ("token_failed", True, [])


@on_stage()
async def test_recipe_fails_no_call_of_32_clients_while_the_chains_key_changes_ten_times(stage, monkeypatch, tmp_path):
    fetches = []

    async def in_this_thread(fetch):
        fetches.append(fetch)
        await sleep(0.2)
        return fetch()

    monkeypatch.setattr("asyncio.to_thread", in_this_thread)  # a virtual clock does not wait for a thread
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    ((stage.host, policy),) = recipe("docs/credentials.md", "AWS")["hosts"].items()
    stage.reload(**policy)
    for number in range(11):
        keys = KEYS | {"access_key_id": f"KEY{number}"}
        file.write_text("[default]\n" + "".join(f"aws_{name} = {value}\n" for name, value in keys.items()))
        stage.requests.clear()
        await together(stage.post(headers=placeholder("sqs"), source=f"127.0.1.{client}") for client in range(32))
        assert (refusals(stage, keys=keys), len(fetches)) == ([None] * 32, number + 1)
        await sleep(301)


@pytest.mark.parametrize(("left", "kept_for"), [(3600, 300), (100, 75)])
def test_chains_keys_are_not_kept_beyond_their_end(monkeypatch, tmp_path, left, kept_for):
    keys = {"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "Expiration": iso_time(time.time() + left)}
    (tmp_path / "keys").write_text(json.dumps(keys))
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path / 'keys'}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert keys_from_chain().seconds == kept_for


def test_check_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(StartError, match=r"its \[aws\] extra"):
        require_extras(compile_config(b"hosts: {a.test: {aws: {services: sqs}}}"))


def test_check_warns_of_an_outbox_only_while_the_proxy_does_not_sign():
    def warnings(**policy):
        file = {"hosts": {"sqs.eu-west-1.amazonaws.com": {"outbox": True, **policy}}}
        return [fault.message for fault in doubtful_settings(compile_config(json.dumps(file).encode()))]

    assert "with `aws`" in warnings()[0] and warnings(aws=AWS) == []


@pytest.mark.parametrize(
    ("aws", "words"),
    [(AWS, "the outbox keeps trying"), (False, "unless `aws` signs"), ({"services": "s3"}, "not in the proxy's aws")],
)
def test_explain_says_what_becomes_of_a_signed_write(tmp_path, aws, words):
    (file := tmp_path / "file.yaml").write_text(json.dumps({"hosts": {"a.test": {"outbox": True, "aws": aws}}}))
    header = f"Authorization: {placeholder('sqs')['Authorization']}"
    said = outrigger("explain", "-c", str(file), "--json", "-H", header, "POST", "https://a.test/").stdout
    assert words in json.loads(said)["on"]["outage"] and "made-up" not in said


def test_recipe_saves_each_of_boto3s_sends_once_after_an_outage_that_outlasts_their_signatures(start, api):
    ((host, policy),) = recipe("docs/credentials.md", "AWS")["hosts"].items()
    port = unused_port()
    policy |= {"upstream": f"http://{HOST}:{port}", "retry": {"backoff": {"max": "100ms"}}}
    assert policy["routes"][0]["outbox"] is True
    policy["routes"][0]["outbox"] = {"after": "100ms"}
    proxy = start(env=KEYS_AS_VARIABLES, hosts={host: policy})
    sqs = boto3_client("sqs", proxy)
    for number in range(20):
        sent = sqs.send_message(QueueUrl=f"https://{host}/1/orders", MessageBody=str(number))
        assert sent["ResponseMetadata"]["HTTPStatusCode"] == 202
    time.sleep(1)  # a signature's date has whole seconds
    outage_ended = time.time()
    server = api(answer(200, b"{}"), port=port)
    wait_for(lambda: len(server.calls) >= 20 and proxy.run("outbox", "--check").returncode == 0, 30)
    assert [json.loads(call.body)["MessageBody"] for call in server.calls] == list(map(str, range(20)))
    assert {refusal_of(call, call.target, "sqs", outage_ended) for call in server.calls} == {None}
    assert "made-up" not in proxy.output.read_text()


def test_boto3s_upload_in_unsigned_chunks_flows_through(start, api):
    server, began = api(answer(200, b""), invites_body=True), time.time()
    policy = {"aws": AWS, "upstream": server.url, "retry": {"max_body": 0}}
    s3 = boto3_client("s3", start(hosts={"*.amazonaws.com": policy}))
    s3.put_object(Bucket="shop", Key="a b+é//../c", Body=b"data" * 50_000, Metadata={"by": "two  spaces"})
    (seen,) = server.calls
    assert seen.headers["x-amz-content-sha256"] == "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
    assert b"data" * 50_000 + b"\r\n0\r\nx-amz-checksum-" in seen.body
    assert refusal_of(seen, seen.target, "s3", began) is None
