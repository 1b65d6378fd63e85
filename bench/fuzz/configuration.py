"""What the proxy reads in its file, and in the files that it names."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl

from multidict import CIMultiDict

from bench.fuzz.inputs import NOW, parts, reply_of
from proxy import addresses
from proxy.auth.holder import Token
from proxy.auth.login import LoginSource
from proxy.config import templates, values
from proxy.config.load import ConfigError, compile_config
from proxy.config.models import Login
from proxy.config.secret_files import SecretFiles
from proxy.config.selectors import Content, Selector, check_xml
from proxy.config.substitution import substitute, variables_of
from proxy.pipeline.own_login import OwnLogin


class FilesInOneFolder(SecretFiles):
    """So that no input has it read a file of this machine's."""

    def path_of(self, written):
        return self._folder / super().path_of(written).name


def settings(data):
    for read in (values.duration, values.rate, values.size, addresses.host_key, addresses.url):
        with suppress(ValueError):
            read(data.decode("utf-8", "replace"))


def files(data):
    with suppress(ConfigError):
        compile_config(data)


def substitutions(data):
    """A value, and the content of the file `key`."""
    written, content = parts(data, 2)
    written = written.decode("utf-8", "replace")
    list(variables_of(written))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "key").write_bytes(content)
        value = substitute(written, FilesInOneFolder(Path(folder)), complain=lambda _: None)
    assert "${" in written or value == written
    assert templates.fill_text(*templates.as_template(value, {})) == value or "{_piece" in written


def filled(data):
    """Whatever a value holds, it stays one value."""
    value = {"a": data.decode("utf-8", "replace")}
    assert json.loads(templates.fill_body('{"a": "{a}"}', value, "json")) == value
    assert list(json.loads(templates.fill_body('{"a": {a}}', value, "json"), parse_int=str)) == ["a"]
    for form in (templates.fill_body("a={a}", value, "form").decode(), templates.fill_url("a={a}", value)):
        assert parse_qsl(form, keep_blank_values=True) == list(value.items())
    assert not {"\r", "\n", "\0"} & set(templates.fill_header("{a}", value))
    if not {"\ufffe", "\uffff"} & set(value["a"]):  # XML has no way to write these
        check_xml(templates.fill_body('<a b="{a}">{a}</a>', value, "xml"))


def own_logins(data):
    """The `url` and the `body` of a login, and the body of a client's call."""
    url, body, sent = parts(data, 3)
    for label in ("application/json", "text/xml", "application/x-www-form-urlencoded"):
        headers = {"Content-Type": label}
        login = {"url": url.decode("latin-1"), "body": body.decode("latin-1"), "headers": headers}
        hosts = {"api.test": {"login": login | {"token": {"json": "token"}}}}
        with suppress(ConfigError):
            config = compile_config(json.dumps({"hosts": hosts}).replace("$", "").encode())
            (accepted,) = (rule.policy.login for rule in config.rules() if rule.policy.login)
            if own := OwnLogin.of(accepted, addresses.base_url("https://api.test")):
                own.matches("POST", own.path, Content(f"/?{sent.decode('latin-1')}", CIMultiDict(headers), sent))


def tokens(data):
    reply = reply_of(*parts(data, 2))
    for selector in (Selector("cookie", "sid"), Selector("json", "token")):
        token = LoginSource(Login("/login", selector, lifetime=Selector("json", "ends"))).read(reply, NOW)[0]
        if isinstance(token, Token):
            assert token.value.isascii() and token.value.isprintable() and token.seconds >= 1


def policies(data):
    """As `files`, from the settings that the example lacks."""
    files(data)


SEEDS = {
    settings: b"100 per 1h30m",
    files: (Path(__file__).parents[2] / "config/example.yaml").read_bytes()[150:],
    policies: b"""hosts:
  a.test:
    cache: {fresh: api, stale: 1h}
    follow: {url: {json: url}, until: {json: state, is: done}}
    login: {url: /login, json: {password: a}, token: {cookie: sid}, set: {Cookie: "sid={token}"}}
    routes:
    - {match: POST /a, reference: {form: n}, once: 1d, lookup: {url: "/a?n={reference}", found: {xml: a/b}}}
""",
    substitutions: b"a ${file:${NO_SUCH:-key}} ${file: key} $${A} ${B:-c}\0\xef\xbb\xbfsecret\r\n",
    filled: b'a"b\\&c=<d>\r\n',
    own_logins: b'/login?user=a&key=b\0{"a": {"password": "b"}, "c": "<s:Pwd x=1>d</s:Pwd>&pass=e"}\0key=c',
    tokens: b'HTTP/1.1 200 X\r\nSet-Cookie: sid=a; Path=/\r\0{"token": "b", "ends": "2027-01-15T09:00:00Z"}',
}
