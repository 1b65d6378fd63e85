"""The settings that need a package which a plain installation lacks."""

from importlib import import_module

from proxy.config.rules import Config
from proxy.failure import StartError

# By setting: a module that it needs, and the extra that installs it.
_EXTRAS = {
    "aws": ("botocore.session", "aws"),
    "database": ("psycopg", "postgres"),
    "redis": ("redis", "redis"),
    "tracing": ("opentelemetry.proto", "otel"),
}


def require_extras(config: Config) -> None:
    blocks = config.server, *(rule.policy for rule in config.rules())
    for setting in _EXTRAS:
        if any(getattr(block, setting, None) for block in blocks):
            require_extra(setting)


def require_extra(setting: str) -> None:
    module, extra = _EXTRAS[setting]
    try:
        import_module(module)
    except ImportError:
        raise StartError(f"`{setting}` needs the module {module}: install Outrigger with its [{extra}] extra") from None
