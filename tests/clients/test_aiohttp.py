"""aiohttp uses the proxy under `exec`, and changes in no other way."""

import sys

import pytest

from tests.clients.catalogue import without_collections
from tests.support.peers import answer
from tests.support.programs import Outrigger

pytestmark = pytest.mark.usefixtures("bare_machine")


def run(proxy, url, body):
    """Runs the body of a coroutine function, in which `status(call={}, **session)` fetches the URL."""
    code = f"""import aiohttp, asyncio, os, sys
async def status(call={{}}, **options):
    async with aiohttp.ClientSession(**options) as session, session.get(sys.argv[1], **call) as reply:
        return reply.status
async def main():
    {body}
asyncio.run(main())"""
    done = proxy.run("exec", "--", sys.executable, "-c", without_collections(code), url)
    return done.stdout.strip() or done.stderr


def fetch(proxy, url, /, **call):
    return run(proxy, url, f"print(await status({call!r}))")


def test_passwords_in_netrc_are_not_sent(api, tmp_path):
    (tmp_path / ".netrc").write_text("machine api.test login ann password secret\n")
    server = api()
    assert fetch(Outrigger(hosts={"api.test": {"upstream": server.url}}), "https://api.test/") == "200"
    assert "authorization" not in server.calls[0].headers


def test_no_proxy_holds_in_each_form_and_with_each_separator(api):
    server = api()
    exempting = ["127.0.0.1", server.host, "127.0.0.0/8", "*", "a.test,*", "*.0.0.1"]
    exempting += [f"a.test;{server.host}", "a.test 127.0.0.0/8"]
    expected = dict.fromkeys(exempting, 200) | {"a.test": 403}
    body = f"""found = {{os.environ["no_proxy"]: await status()}}
    for entry in {list(expected)[1:]!r}:
        os.environ.update(no_proxy=entry, NO_PROXY=entry)
        found[entry] = await status()
    print(found)"""
    proxy = Outrigger(env={"NO_PROXY": exempting[0]}, server={"unlisted": "deny"})
    assert run(proxy, server.url, body) == str(expected)


def test_redirect_to_an_exempt_host_goes_directly(api):
    first = api(answer(302, headers={"Location": api(201).url}))
    hosts = {"api.test": {"upstream": first.url}}
    proxy = Outrigger(env={"NO_PROXY": "127.0.0.1"}, server={"unlisted": "deny"}, hosts=hosts)
    assert fetch(proxy, "https://api.test/") == "201"


def test_programs_own_proxy_is_used(api):
    own = api(201)
    assert fetch(Outrigger(server={"unlisted": "deny"}), "http://api.test/", proxy=own.url) == "201"


def test_only_a_way_of_the_programs_own_is_left_alone(api):
    body = """usual = aiohttp.TCPConnector(limit=1)
    own = type("Own", (aiohttp.TCPConnector,), {})()
    own_resolver = aiohttp.TCPConnector(resolver=type("Own", (aiohttp.ThreadedResolver,), {"__module__": "own"})())
    print([await status(connector=one) for one in (usual, own, own_resolver)])"""
    assert run(Outrigger(server={"unlisted": "deny"}), api().url, body) == "[403, 200, 200]"
