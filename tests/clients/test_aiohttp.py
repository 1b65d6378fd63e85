"""aiohttp uses the proxy under `exec`, and changes in no other way."""

import sys

import pytest

from tests.support.peers import answer
from tests.support.programs import Outrigger

pytestmark = pytest.mark.usefixtures("bare_machine")


def fetch(proxy, url, session="", call=""):
    code = f"""import aiohttp, asyncio, sys
async def main():
    async with aiohttp.ClientSession({session}) as session, session.get(sys.argv[1], {call}) as reply:
        print(reply.status)
asyncio.run(main())"""
    done = proxy.run("exec", "--", sys.executable, "-c", code, url)
    return done.stdout.strip() or done.stderr


def test_passwords_in_netrc_are_not_sent(api, tmp_path):
    (tmp_path / ".netrc").write_text("machine api.test login ann password secret\n")
    server = api()
    assert fetch(Outrigger(hosts={"api.test": {"upstream": server.url}}), "https://api.test/") == "200"
    assert "authorization" not in server.calls[0].headers


@pytest.mark.parametrize("entry", ["127.0.0.1", "127.0.0.1:{port}", "127.0.0.0/8", "*", "a.test,*", "*.0.0.1"])
def test_no_proxy_holds(api, entry):
    server = api()
    proxy = Outrigger(env={"NO_PROXY": entry.format(port=server.port)}, server={"unlisted": "deny"})
    assert fetch(proxy, server.url) == "200"


@pytest.mark.parametrize("entries", ["a.test;127.0.0.1:{port}", "a.test 127.0.0.0/8"])
def test_semicolons_and_spaces_part_no_proxy_too(api, entries):
    server = api()
    proxy = Outrigger(env={"NO_PROXY": entries.format(port=server.port)}, server={"unlisted": "deny"})
    assert fetch(proxy, server.url) == "200"


def test_redirect_to_an_exempt_host_goes_directly(api):
    first = api(answer(302, headers={"Location": api(201).url}))
    hosts = {"api.test": {"upstream": first.url}}
    proxy = Outrigger(env={"NO_PROXY": "127.0.0.1"}, server={"unlisted": "deny"}, hosts=hosts)
    assert fetch(proxy, "https://api.test/") == "201"


def test_programs_own_proxy_is_used(api):
    own = api(201)
    assert fetch(Outrigger(server={"unlisted": "deny"}), "http://api.test/", call=f"proxy={own.url!r}") == "201"


@pytest.mark.parametrize(
    ("connector", "status"),
    [
        ("aiohttp.TCPConnector(limit=1)", "403"),
        ("type('Own', (aiohttp.TCPConnector,), {})()", "200"),
        ("aiohttp.TCPConnector(resolver=type('Own', (aiohttp.ThreadedResolver,), {'__module__': 'own'})())", "200"),
    ],
)
def test_only_a_way_of_the_programs_own_is_left_alone(api, connector, status):
    assert fetch(Outrigger(server={"unlisted": "deny"}), api().url, f"connector={connector}") == status
