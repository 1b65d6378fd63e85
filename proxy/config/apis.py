"""The APIs that the proxy knows. Each has a profile in the package, which is read when its host is first seen."""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from proxy.addresses import wider_names
from proxy.config.document import Fault, Table, read_document
from proxy.config.models import RouteMatch
from proxy.config.routes import Pattern, Routes
from proxy.config.validation import Validator, key_names

FOLDER = Path(__file__).with_name("profiles")


@dataclass(frozen=True, slots=True, eq=False)
class ProfileRoute:
    name: str
    settings: Table


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    name: str
    title: str
    hosts: list[str]
    settings: Table
    routes: Routes[ProfileRoute]
    pauses_host: bool  # some rule of it has `scope: host`
    is_signed: bool  # its clients sign each write, with a timestamp
    page_size: int | None  # the default of `per_page`


@cache
def names() -> list[str]:
    return sorted(file.stem for file in FOLDER.glob("*.yaml"))


def text_of(name: str) -> str:
    return (FOLDER / f"{name}.yaml").read_text("utf-8")


@lru_cache(maxsize=1024)
def name_for(host: str) -> str | None:
    by_host = _by_host()
    return next((by_host[key] for key in wider_names(host) if key in by_host), None)


@cache
def profile(name: str) -> Profile:
    faults: list[Fault] = []
    document = read_document(text_of(name).encode(), faults, name)
    check = Validator(FOLDER, faults)
    routes = []
    own_keys = key_names(RouteMatch)
    for table in document["policy"].get("routes", ()):
        if head := check.build(RouteMatch, table.only(*own_keys)):
            route = ProfileRoute(head.name or head.match, table.without(*own_keys))
            routes.append((Pattern(head.match, head.when), route))
    assert not faults, faults
    own = document["policy"].without("routes")
    rules = [rule for table in (own, *(route.settings for _, route in routes)) for rule in table.get("replies", ())]
    return Profile(
        name=name,
        title=document["title"],
        hosts=document["hosts"],
        settings=own,
        routes=Routes(routes),
        pauses_host=any(rule.get("scope") == "host" for rule in rules),
        is_signed="signed" in document,
        page_size=int(document["per_page"]) if "per_page" in document else None,
    )


@cache
def _by_host() -> dict[str, str]:
    """Each host's profile. Only the lines above `policy:` are parsed, since parsing all would slow the start."""
    heads = {name: read_document(text_of(name).partition("\npolicy:")[0].encode(), []) for name in names()}
    return {host: name for name, head in heads.items() for host in head["hosts"]}
