"""Makes a Python program trust the proxy's CA, beside whatever bundle it names, and aiohttp use the proxy.

`outrigger exec` and `outrigger env` put a copy on PYTHONPATH as `sitecustomize`. Any Python may run it, so it keeps
to old syntax, with types in comments, and imports only what start-up has loaded anyway.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401

_CA_FILE = os.environ.get("OUTRIGGER_CA_FILE")


def _patch_ssl(ssl):
    # type: (Any) -> None
    if hasattr(ssl, "SSLContext"):  # a program may have an ssl.py of its own
        # The public `wrap_socket` and `wrap_bio` end in these, and so do gevent's replacements for them.
        _trust_before(ssl.SSLContext, "_wrap_socket", 1)
        _trust_before(ssl.SSLContext, "_wrap_bio", 2)


def _trust_before(context_class, method, server_side_at):
    # type: (Any, str, int) -> None
    """Only as a client connects: a server must not accept client certificates from the proxy's CA."""
    import weakref

    original = getattr(context_class, method, None)  # type: Any
    trusting = weakref.WeakSet()  # type: Any

    def wrap(context, *args, **kwargs):
        # type: (Any, *Any, **Any) -> Any
        server_side = args[server_side_at] if len(args) > server_side_at else kwargs.get("server_side")
        if not server_side and context not in trusting:
            try:
                context.load_verify_locations(_CA_FILE)
            except OSError:  # with the state folder gone, the program's own bundle still serves
                pass
            trusting.add(context)
        return original(context, *args, **kwargs)

    if original is not None:
        setattr(context_class, method, wrap)


def _patch_aiohttp(module):
    # type: (Any) -> None
    """Not by `trust_env`, which would also send the passwords in ~/.netrc."""
    connector_class = getattr(module, "TCPConnector", None)  # type: Any
    if connector_class is None:
        return

    def connect(connector, req, *args, **kwargs):
        # type: (Any, Any, *Any, **Any) -> Any
        # A connector or a resolver of the program's own may know a way that the proxy does not.
        resolver = type(getattr(connector, "_resolver", None))
        if type(connector) is connector_class and resolver.__module__ == "aiohttp.resolver" and not req.proxy:
            req.proxy = _proxy_for(req.url)
        return super(connector_class, connector).connect(req, *args, **kwargs)

    if "connect" not in vars(connector_class):  # another copy of this module may have been here
        connector_class.connect = connect


def _proxy_for(url):
    # type: (Any) -> Any
    from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

    variables = getproxies_environment()
    proxy = variables.get("https" if url.scheme in ("https", "wss") else "http")
    exempt = variables.get("no", "").replace(",", " ").replace(";", " ").split()
    names = "*" if "*" in exempt else ",".join(entry.lstrip("*") for entry in exempt)
    if not proxy or proxy_bypass_environment("%s:%s" % (url.raw_host, url.port), {"no": names}):
        return None
    return None if _is_in_a_network(url.raw_host, exempt) else type(url)(proxy)


def _is_in_a_network(host, entries):
    # type: (str, Any) -> bool
    """urllib compares only names."""
    from ipaddress import ip_address, ip_network

    for entry in entries:
        try:
            if ip_address(host) in ip_network(entry.strip("[]"), strict=False):
                return True
        except ValueError:
            pass
    return False


_PATCHES = {"ssl": _patch_ssl, "aiohttp.connector": _patch_aiohttp}  # type: Any


class _Loader:
    def __init__(self, loader):
        # type: (Any) -> None
        self._loader = loader

    def __getattr__(self, name):
        # type: (str) -> Any
        return getattr(self._loader, name)

    def exec_module(self, module):
        # type: (Any) -> None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _PATCHES[module.__spec__.name](module)


class _Finder:
    """Waits for the program to import each module: they are slow to load, and gevent has to see `ssl` first."""

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name not in _PATCHES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None  # type: Any
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)
                return spec
        return None

    def find_module(self, name, path=None):
        # type: (str, Any) -> None
        """Python before 3.4 asks this of every finder."""


def _run_the_programs_own():
    # type: () -> None
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    ours = sys.modules.pop("sitecustomize")
    sys.modules["_outrigger_" + os.path.basename(folder)] = ours  # old Pythons clear a module that nothing holds
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
        sys.modules["sitecustomize"] = ours


if __name__ == "sitecustomize":
    if _CA_FILE:
        sys.meta_path.insert(0, _Finder())
        for _name, _patch in _PATCHES.items():
            _patch(sys.modules.get(_name))  # a .pth file may have imported it
    _run_the_programs_own()
