"""Java reads no proxy or CA variable, so it gets system properties."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from proxy.addresses import Address
from proxy.ca.bundle import certificates_in
from proxy.ca.keystore import as_jks, trusted_in
from proxy.ca.public import TRUSTSTORE_PASSWORD, Public, publish_by_hash
from proxy.cli.java_exceptions import non_proxy_hosts
from proxy.config.proxy_variables import no_proxy_entries

_LONGEST = 1023  # bytes; Java 8 ignores the whole of a longer JAVA_TOOL_OPTIONS
_OPTION = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
_QUOTED = re.compile(r"""(["'])(.*?)\1""")
_EXCEPTIONS = "http.nonProxyHosts"
_STORE = "javax.net.ssl.trustStore"


class JavaOptions:
    def __init__(self, given: Mapping[str, str], program: str | None) -> None:
        self._given = given
        self._homes = _java_homes(given, program)
        self._options: list[str] = _OPTION.findall(given.get("JAVA_TOOL_OPTIONS", ""))
        self._java_is_likely = bool(self._homes or self._options)

    def use_proxy(self, address: Address) -> None:
        for scheme in ("http", "https"):
            self._set(f"{scheme}.proxyHost", address.host)
            self._set(f"{scheme}.proxyPort", str(address.port))

    def trust(self, public: Public, folder: Path) -> None:
        """Java takes one store, so this one holds all that it trusted before."""
        if (kind := self._get(f"{_STORE}Type") or "JKS").upper() not in ("JKS", "PKCS12"):
            self._warn(f"Java keeps its own trust store, of type {kind}; import `outrigger ca` into it")
            return
        own = self._get(_STORE)
        password = self._get(f"{_STORE}Password") or TRUSTSTORE_PASSWORD
        trusted = certificates_in((public.ca if own else public.bundle).read_bytes())
        for store in [Path(own)] if own else filter(None, map(_default_store, self._homes)):
            try:
                trusted += trusted_in(store.read_bytes(), password)
            except (OSError, ValueError) as error:
                problem = f"cannot read Java's {store} ({getattr(error, 'strerror', error)})"
                if own:
                    self._warn(f"{problem}; import `outrigger ca` into it with keytool")
                    return
                self._warn(f"{problem}, so its CAs are left out; set -D{_STORE}Password in JAVA_TOOL_OPTIONS")
        self._set(_STORE, str(publish_by_hash(folder, as_jks(list(dict.fromkeys(trusted)), password), "trust.jks")))

    def variables(self) -> dict[str, str]:
        no_proxy = no_proxy_entries(self._given)
        added = self._exempt(non_proxy_hosts(no_proxy, self._warn)) if self._get(_EXCEPTIONS) is None else {}
        if self._size() > _LONGEST:
            self._warn(f"JAVA_TOOL_OPTIONS is over {_LONGEST} bytes, so Java 8 ignores it and the proxy; shorten it")
        return added | {"JAVA_TOOL_OPTIONS": " ".join(self._options)}

    def _exempt(self, patterns: list[str]) -> dict[str, str]:
        """Sets as many as fit in JAVA_TOOL_OPTIONS. Returns a variable for the rest."""
        self._set(_EXCEPTIONS, "")
        room = _LONGEST - self._size()
        whole = "|".join(patterns)
        if len(encoded := os.fsencode(whole)) <= room or room < 0:
            self._set(_EXCEPTIONS, whole)
            return {}
        fitting = os.fsdecode(encoded[: room + 1].rpartition(b"|")[0])
        self._set(_EXCEPTIONS, fitting)
        first_lost = whole.removeprefix(fitting).lstrip("|").partition("|")[0]
        self._warn(f"NO_PROXY is too long for Java 8, which sends {first_lost} and what follows to the proxy")
        # Only Java 9 and later read this one, and it wins.
        return {"JDK_JAVA_OPTIONS": f"-D{_EXCEPTIONS}={whole} {self._given.get('JDK_JAVA_OPTIONS', '')}".strip()}

    def _get(self, name: str) -> str | None:
        values = [_value(option, name) for option in self._options]
        return next((value for value in reversed(values) if value is not None), None)

    def _set(self, name: str, value: str) -> None:
        quote = "'" if '"' in value else '"' if re.search(r"[\s']", value) else ""
        self._options = [option for option in self._options if _value(option, name) is None]
        self._options.append(f"-D{name}={quote}{value}{quote}")

    def _size(self) -> int:
        return len(os.fsencode(" ".join(self._options)))

    def _warn(self, text: str) -> None:
        if self._java_is_likely:
            print(f"outrigger: {text}", file=sys.stderr)


def _value(option: str, name: str) -> str | None:
    key, _, value = _QUOTED.sub(r"\2", option).partition("=")
    return value if key == f"-D{name}" else None


def _java_homes(given: Mapping[str, str], program: str | None) -> list[Path]:
    """The Javas that may run: the program if it is one, and else those on PATH and in JAVA_HOME or JRE_HOME."""
    is_java = program is not None and Path(program).stem.lower() in ("java", "javaw")
    launcher = shutil.which(program if program and is_java else "java", path=given.get("PATH"))
    homes = [Path(launcher).resolve().parent.parent] if launcher else []
    if not (is_java and any(map(_default_store, homes))):
        homes += [Path(given[name]) for name in ("JAVA_HOME", "JRE_HOME") if given.get(name)]
    return homes


def _default_store(home: Path) -> Path | None:
    stores = (home / jre / "lib/security" / name for jre in ("jre", "") for name in ("jssecacerts", "cacerts"))
    return next(filter(os.path.isfile, stores), None)
