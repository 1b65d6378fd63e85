"""Secret files for tests."""

from cryptography.hazmat.primitives import serialization

from tests.support.simulation.instance import config_of


def put_secret(path, text):
    """Replaces the file in one step, as a secrets agent does. Returns the reference to it."""
    path.with_name("draft").write_text(text)
    path.with_name("draft").replace(path)
    config_of.cache_clear()  # so that a simulation reads it anew
    return f"${{file:{path}}}"


def pem_of(key, form=serialization.PrivateFormat.PKCS8):
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()
