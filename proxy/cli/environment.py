"""The variables through which each runtime learns of the proxy and its CA."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from proxy.addresses import Address
from proxy.ca.loader import open_authority
from proxy.ca.public import Public, publish_by_hash
from proxy.cli.apt import readable_by_apt
from proxy.cli.java_options import JavaOptions
from proxy.config.rules import Config
from proxy.failure import StartError

# Each variable that names a bundle, with those that its client reads if it is unset. Setting it hides their CAs, so
# those are added to its bundle.
_BUNDLES = {
    "SSL_CERT_FILE": (),  # OpenSSL, Go
    "REQUESTS_CA_BUNDLE": ("CURL_CA_BUNDLE",),
    "CURL_CA_BUNDLE": ("SSL_CERT_FILE",),
    "GIT_SSL_CAINFO": (),
    "AWS_CA_BUNDLE": ("REQUESTS_CA_BUNDLE",),
    "PIP_CERT": ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    "HTTPLIB2_CA_CERTS": (),
    "PERL_LWP_SSL_CA_FILE": ("HTTPS_CA_FILE",),
}
_ADDED_TO_THE_ROOTS = ("OUTRIGGER_CA_FILE", "NODE_EXTRA_CA_CERTS", "DENO_CERT")
_APT_CA = re.compile(rb'^[ \t]*Acquire::https::CAInfo[ \t]+"([^"]*)"', re.I | re.M)
_WGET_CA = re.compile(rb"^[ \t]*ca[-_]?certificate[ \t]*=[ \t]*(.*?)\s*$", re.I | re.M)


def proxy_environment(
    config: Config, address: Address, given: Mapping[str, str], program: str | None = None
) -> dict[str, str]:
    """What to add to the `given` environment. Its exceptions from proxying, and the CAs it trusts, stay."""
    address = address.from_this_machine
    added = dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"), f"http://{address}")
    added |= {"NODE_USE_ENV_PROXY": "1", "PERL_LWP_ENV_PROXY": "1"}
    if exceptions := given.get("no_proxy") or given.get("NO_PROXY"):  # some clients read only one spelling
        added |= {name: given.get(name) or exceptions for name in ("NO_PROXY", "no_proxy")}
    java = JavaOptions(given, program)
    java.use_proxy(address)
    try:
        public = open_authority(config.server).public
        folder = config.server.state_folder / "environment"
        added |= _bundles(public, folder, given)
        added |= _php(added["CURL_CA_BUNDLE"], folder, given) | _wget(public, folder, given)
        added |= _python(folder, given) | _node(folder, given)
        if config.intercepts and shutil.which("apt-get"):
            added |= _apt(public, folder, given, outlives_program=program is not None)
        java.trust(public, folder)
    except (StartError, OSError) as error:
        if config.intercepts:
            raise StartError(str(error)) from None
    return added | java.variables()


def _bundles(public: Public, folder: Path, given: Mapping[str, str]) -> dict[str, str]:
    added = {name: _joined(public.ca, given.get(name), folder) for name in _ADDED_TO_THE_ROOTS}
    for name, fallbacks in _BUNDLES.items():
        added[name] = _joined(public.bundle, next(filter(None, map(given.get, (name, *fallbacks))), None), folder)
    return added


def _joined(ours: Path, theirs: str | None, folder: Path) -> str:
    """The path of a PEM file with the certificates of both."""
    content = ours.read_bytes()
    blocks = re.findall(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----", _content(theirs))
    more = [block + b"\n" for block in blocks if block not in content]
    return str(publish_by_hash(folder, content + b"".join(more), "bundle.pem") if more else ours.absolute())


def _content(path: str | None) -> bytes:
    with suppress(OSError, RuntimeError):  # `expanduser` raises RuntimeError for a user without a home
        return Path(path).expanduser().read_bytes() if path else b""
    return b""


def _php(bundle: str, folder: Path, given: Mapping[str, str]) -> dict[str, str]:
    """PHP's curl reads no variable. An empty entry in the list stands for PHP's own folder."""
    ini = "".join(f"{name} = '{bundle}'\n" for name in ("curl.cainfo", "openssl.cafile"))
    ours = publish_by_hash(folder, os.fsencode(ini), "outrigger.ini").parent
    folders = [*given.get("PHP_INI_SCAN_DIR", "").split(os.pathsep), str(ours)]
    return {"PHP_INI_SCAN_DIR": os.pathsep.join(dict.fromkeys(folders))}


def _wget(public: Public, folder: Path, given: Mapping[str, str]) -> dict[str, str]:
    """wget reads one file of the user's, so ours repeats it, and is private where that may hold a password."""
    own = _content(given.get("WGETRC") or "~/.wgetrc")
    named = _WGET_CA.findall(_content(given.get("SYSTEM_WGETRC") or "/etc/wgetrc") + b"\n" + own)
    bundle = _joined(public.bundle, os.fsdecode(named[-1]) if named else None, folder)
    settings = _WGET_CA.sub(b"", own).strip()
    content = settings + b"\nca_certificate = " + os.fsencode(bundle) + b"\n"
    return {"WGETRC": str(publish_by_hash(folder, content, "wgetrc", 0o600 if settings else 0o644))}


def _apt(public: Public, folder: Path, given: Mapping[str, str], *, outlives_program: bool) -> dict[str, str]:
    """apt reads no variable but one for a file of settings, so ours repeats the user's, as for wget."""
    own = _content(given.get("APT_CONFIG"))
    named = _APT_CA.findall(own)
    joined = _joined(public.bundle, os.fsdecode(named[-1]) if named else None, folder)
    if (bundle := readable_by_apt(Path(joined), may_copy=outlives_program)) is None:
        return {}
    content = own + b'\nAcquire::https::CAInfo "' + os.fsencode(bundle) + b'";\n'
    home = folder if bundle == Path(joined) else bundle.parent  # so that it goes when a copy of the bundle does
    return {"APT_CONFIG": str(publish_by_hash(home, content, "apt.conf", 0o600 if own else 0o644))}


def _python(folder: Path, given: Mapping[str, str]) -> dict[str, str]:
    startup = publish_by_hash(folder, files("proxy.cli").joinpath("python_startup.py").read_bytes(), "sitecustomize.py")
    own_path = given["PYTHONPATH"].split(os.pathsep) if given.get("PYTHONPATH") else []
    return {"PYTHONPATH": os.pathsep.join(dict.fromkeys([str(startup.parent), *own_path]))}


def _node(folder: Path, given: Mapping[str, str]) -> dict[str, str]:
    script = files("proxy.cli").joinpath("node_startup.cjs").read_bytes()
    startup = publish_by_hash(folder, script, "outrigger.cjs").as_posix()
    if re.search('[ "]', startup):  # only then, since Node before 12 knows no quotes here
        startup = '"' + re.sub(r'["\\]', r"\\\g<0>", startup) + '"'
    option = f"--require {startup}"
    own = given.get("NODE_OPTIONS", "")
    return {"NODE_OPTIONS": own if option in own else f"{option} {own}".strip()}
