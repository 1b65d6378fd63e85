"""Adds suggested lines to a YAML file. All that it says stays, with its comments and `${…}`."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.util import load_yaml_guess_indent
from yaml import DocumentEndToken, DocumentStartToken, scan

from proxy.addresses import host_key
from proxy.config.document import read_document
from proxy.config.syntax import LOADER
from proxy.observe.console import plain
from proxy.rehearsal.suggestions import HostLines, Line, RouteLines

_OF_A_ROUTE_ALONE = ("match", "name", "when")
_TYPED_ELSEWHERE = r"y|n|yes|no|on|off|true|false|[\d._-]+"  # other YAML tools would not read these as text
_PLAIN = re.compile(rf"(?!(?:{_TYPED_ELSEWHERE})$)[\w/][\w /.*-]*(?<! )", re.A | re.I)
_GUESSED_TYPES = {f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float", "timestamp", "value")}


class _ScalarsAsText(VersionedResolver):
    """As the proxy reads them. Otherwise a header's `True` or `+49` would be written back as `true` or `49`."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return self.DEFAULT_SCALAR_TAG if str(tag) in _GUESSED_TYPES else tag


def with_lines(file: bytes, hosts: list[HostLines]) -> str:
    written = file.decode(json.detect_encoding(file))
    head, text, tail = _around_the_document(_without_separating_tabs(written.replace("\r\n", "\n")))
    yaml = YAML()
    yaml.Resolver = _ScalarsAsText
    yaml.preserve_quotes = True
    yaml.width = 1 << 20
    document, indent, dash = load_yaml_guess_indent(text, yaml=yaml)
    dash = 2 if dash is None else dash
    yaml.indent(mapping=_indent_of_mappings(text), sequence=max(indent or 0, dash + 2), offset=dash)
    if document is None:  # comments at most
        head += text
        document = CommentedMap()
    for host in hosts:
        document.fa.set_block_style()
        with _above_what_follows(document, "hosts"):
            _add_host(_block(document, "hosts", "the hosts that the program called"), host)
    output = io.StringIO(newline="\r\n" if "\r\n" in written else "\n")
    output.write(head + "\n" * (head[-1:] not in ("", "\n")))
    output.write(_dumped(yaml, document) + tail)
    return output.getvalue()


def _dumped(yaml: YAML, document: CommentedMap) -> str:
    output = io.StringIO()
    yaml.dump(document, output)
    return output.getvalue()


def _without_separating_tabs(text: str) -> str:
    """YAML allows a tab after a colon or a value, and ruamel.yaml does not. Those in values and comments stay."""
    pieces = []
    end = 0
    for token in scan(text, LOADER):
        assert token.start_mark and token.end_mark
        gap, mark, comment = text[end : token.start_mark.index].partition("#")
        pieces += [gap.replace("\t", " "), mark, comment, text[max(token.start_mark.index, end) : token.end_mark.index]]
        end = max(token.end_mark.index, end)
    return "".join(pieces)


def _around_the_document(text: str) -> tuple[str, str, str]:
    """What stands up to `---`, the document, and what stands from `...` on. ruamel.yaml keeps only the second."""
    start = 0
    end = len(text)
    for token in scan(text, LOADER):
        assert token.start_mark and token.end_mark
        if isinstance(token, DocumentStartToken) and not start:
            start = token.end_mark.index
            if rest_of_the_line := re.match(r" *(#.*)?\n", text[start:]):
                start += rest_of_the_line.end()
        elif isinstance(token, DocumentEndToken):
            end = token.start_mark.index
            break
    return text[:start], text[start:end], text[end:]


def on_their_own(hosts: list[HostLines]) -> str:
    """The suggested lines as a file that has nothing else, for printing."""
    alone = [replace(one, routes=[route._replace(matched=None) for route in one.routes]) for one in hosts]
    return with_lines(b"", alone)


def _indent_of_mappings(text: str) -> int:
    first = re.search(r"^ +(?=[^\s#-])", text, re.M)
    return max(len(first[0]), 2) if first else 2


def _add_host(hosts: CommentedMap, host: HostLines) -> None:
    key = next((one for one in hosts if _names(one, host.name)), host.name)
    with _above_what_follows(hosts, key):
        settings = _block(hosts, key, "the program called it. Confirm: is this the real API's name too?")
        for line in host.lines:
            _add_line(settings, line)
        for route in _in_their_places(host.routes):
            with _above_what_follows(settings, "routes"):
                _add_route(_routes_of(settings), route)


def _in_their_places(routes: list[RouteLines]) -> Iterator[RouteLines]:
    """The narrowest first, since the first match wins. Each new route moves those after it."""
    put_before: list[int] = []
    for route in sorted(routes, key=lambda one: (one.endpoint.path.count("*"), not one.endpoint.when)):
        if route.matched is None:
            yield route
            continue
        yield route._replace(matched=route.matched + sum(place <= route.matched for place in put_before))
        if not route.has_its_own_route:
            put_before.append(route.matched)


def _names(key: object, name: str) -> bool:
    try:
        return host_key(_with_variables(str(key))) == host_key(name)
    except ValueError:
        return False


def _with_variables(text: str) -> str:
    return str(read_document(json.dumps({"key": text}).encode(), []).get("key"))


def _add_route(routes: CommentedSeq, suggested: RouteLines) -> None:
    endpoint = suggested.endpoint
    place = suggested.matched
    if place is not None and suggested.has_its_own_route:
        with _above_what_follows(routes, place):
            routes[place] = _unshared(routes[place])
            for line in suggested.lines:
                _add_line(routes[place], line)
        return
    route = CommentedMap()
    _put(route, "match", _as_text(endpoint.match), f"writes in one run: {suggested.writes}")
    if endpoint.when:
        _put(route, "when", _as_text(endpoint.when), "its operation")
    if place is not None:
        _copy_settings(routes[place], route)
    for line in suggested.lines:
        _add_line(route, line)
    routes.insert(len(routes) if place is None else place, route)


def _copy_settings(wider: CommentedMap, route: CommentedMap) -> None:
    """A call gets one route only, so the new one has to repeat what the wider one gave it."""
    for key, value in wider.items():
        if key not in _OF_A_ROUTE_ALONE:
            caution = ". Confirm: give both one `name`, or they are two limits" if key == "rate_limit" else ""
            _put(route, key, _in_one_line(value), f"as in the next route, which these writes matched{caution}")


def _add_line(settings: CommentedMap, line: Line) -> None:
    key, *inner_keys = line.keys
    if not inner_keys:
        if key not in settings or isinstance(line.value, list):  # a suggested list holds the items that it had
            _put(settings, key, _as_text(line.value), line.comment)
    elif isinstance(settings.get(key), dict | None):  # or else it is turned off, on purpose
        with _above_what_follows(settings, key):
            _add_line(_block(settings, key, "from the rehearsal"), line._replace(keys=tuple(inner_keys)))


def _routes_of(settings: CommentedMap) -> CommentedSeq:
    written = settings.get("routes")
    routes = _unshared(written) if isinstance(written, list) else CommentedSeq([written] if written else [])
    if "routes" in settings:
        settings["routes"] = routes
    else:
        _put(settings, "routes", routes, "the endpoints that took writes")
    return routes


def _block(outer: CommentedMap, key: str, comment: str) -> CommentedMap:
    block: CommentedMap = _unshared(outer[key]) if isinstance(outer.get(key), dict) else CommentedMap()
    if key in outer:
        outer[key] = block
    else:
        _put(outer, key, block, comment)
    return block


def _unshared(node: Any) -> Any:
    """A block that may hold comments, and that no alias elsewhere would change with."""
    if node.anchor.value is not None or getattr(node, "merge", None):
        comments = deepcopy(node.ca)
        node = type(node)(node) if isinstance(node, list) else CommentedMap(node.items())
        setattr(node, comments.attrib, comments)
        for key in range(len(node)) if isinstance(node, list) else list(node):
            node[key] = deepcopy(node[key])
    node.fa.set_block_style()
    return node


def _put(settings: CommentedMap, key: str, value: object, comment: str) -> None:
    settings[key] = value
    settings.yaml_add_eol_comment(f"# {plain(comment)}", key, column=0)


@contextmanager
def _above_what_follows(outer: CommentedMap | CommentedSeq, key: object) -> Iterator[None]:
    """For adding to a block. ruamel.yaml hangs the comments above the next key on the last value of this one."""
    following = ""
    if (token := _last_comment(outer, key)) is not None:
        own_line, _, following = token.value.partition("\n")
        token.value = f"{own_line}\n"
    yield
    if following:
        token = _last_comment(outer, key) or token
        token.value = f"{token.value.rstrip()}\n{following}"


def _last_comment(node: Any, key: Any) -> Any:
    token = None
    while True:
        comments = node.ca.items.get(key) or [None] * 3
        token = comments[0 if isinstance(node, list) else 2] or token
        node = node[key] if isinstance(node, list) else node.get(key)
        if not (isinstance(node, CommentedMap | CommentedSeq) and node) or node.fa.flow_style():
            return token
        key = len(node) - 1 if isinstance(node, list) else _last_written_key(node)


def _last_written_key(node: CommentedMap) -> object:
    """Merged keys come last in the map, though not in the file."""
    return list(dict(node.non_merged_items()) or node)[-1]


def _in_one_line(value: Any) -> Any:
    if isinstance(value, dict):
        node: Any = CommentedMap((key, _in_one_line(inner)) for key, inner in value.items())
    elif isinstance(value, list):
        node = CommentedSeq(map(_in_one_line, value))
    else:
        return value
    node.fa.set_flow_style()
    return node


def _as_text(value: Any) -> Any:
    """A name from a request must not be read as YAML, or as a variable."""
    if isinstance(value, dict):
        return _in_one_line({key: _as_text(inner) for key, inner in value.items()})
    if isinstance(value, list):
        return _in_one_line([_as_text(inner) for inner in value])
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value):
        return value
    return DoubleQuotedScalarString(value.replace("${", "$${"))
