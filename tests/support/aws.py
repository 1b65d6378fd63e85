"""Checks a SigV4 signature as AWS's documentation describes it. It shares no code with the proxy or with botocore."""

import calendar
import hmac
import os
import re
import time
from hashlib import sha256
from urllib.parse import parse_qsl, quote

KEYS = {"access_key_id": "AKIDMADEUP", "secret_access_key": "made-up-secret", "session_token": "made-up-session"}
# So that no SDK asks a metadata address, or reads this machine's own keys.
NO_OTHER_KEYS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
}
KEYS_AS_VARIABLES = NO_OTHER_KEYS | {f"AWS_{name.upper()}": value for name, value in KEYS.items()}


def placeholder(service, **headers):
    """The headers of a client whose key is worth nothing."""
    scope = f"none/20200101/eu-west-1/{service}/aws4_request"
    signature = f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host;x-amz-date, Signature={'0' * 64}"
    return {"X-Amz-Date": "20200101T000000Z", "Authorization": signature, **headers}


def refusal_of(call, target, service, not_before, keys=KEYS):
    """Why AWS would refuse this call in eu-west-1, or None. An older signature than `not_before` has expired."""
    headers = call.headers
    given = dict(re.findall(r"(\w+)=([^,\s]+)", headers.get("authorization", "")))
    stamp, names = headers.get("x-amz-date", ""), given.get("SignedHeaders", "").split(";")
    scope = f"{stamp[:8]}/eu-west-1/{service}/aws4_request"
    if given.get("Credential") != f"{keys['access_key_id']}/{scope}":
        return "wrong key or scope"
    if headers.get("x-amz-security-token") != keys.get("session_token"):
        return "wrong session token"
    if calendar.timegm(time.strptime(stamp, "%Y%m%dT%H%M%SZ")) < int(not_before):
        return "expired"
    if not {"host", *(name for name in headers if name.startswith("x-amz-"))} <= set(names):
        return "a header is not signed"
    digest = sha256(call.body).hexdigest()
    payload = headers.get("x-amz-content-sha256", None if service == "s3" else digest)
    if payload not in (digest, "UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"):
        return "wrong hash of the body"
    path, _, query = target.partition("?")
    pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in parse_qsl(query, True))
    canonical = [
        call.method,
        path if service == "s3" else quote(path),
        "&".join(map("=".join, pairs)),
        *(f"{name}:{' '.join(headers[name].split())}" for name in names),
        "",
        ";".join(names),
        payload,
    ]
    to_sign = "\n".join(["AWS4-HMAC-SHA256", stamp, scope, sha256("\n".join(canonical).encode()).hexdigest()])
    key = f"AWS4{keys['secret_access_key']}".encode()
    for part in (*scope.split("/"), to_sign):
        key = hmac.digest(key, part.encode(), "sha256")
    return None if key.hex() == given.get("Signature") else "wrong signature"


def boto3_client(service, proxy, **options):
    """Unmodified, with a placeholder for a key. The caller has put NO_OTHER_KEYS in the environment."""
    import boto3
    from botocore.config import Config

    config = Config(proxies={"https": proxy.url}, retries={"total_max_attempts": 1})
    session = boto3.Session("none", "none", region_name="eu-west-1")
    return session.client(service, config=config, verify=str(proxy.state / "public/ca.pem"), **options)
