"""The settings that need a package which a plain installation lacks."""

from importlib import import_module

from proxy.config.models import Server
from proxy.failure import StartError

# By setting: a module that it needs, and the extra that installs it.
_EXTRAS = {
    "database": ("psycopg", "postgres"),
    "redis": ("redis", "redis"),
    "tracing": ("opentelemetry.proto", "otel"),
}


def require_extras(server: Server) -> None:
    for setting in _EXTRAS:
        if getattr(server, setting):
            require_extra(setting)


def require_extra(setting: str) -> None:
    module, extra = _EXTRAS[setting]
    try:
        import_module(module)
    except ImportError:
        raise StartError(f"server.{setting} needs `{module}`: install Outrigger with its [{extra}] extra") from None
