"""An unmodified boto3, with a placeholder for a key, behind a proxy that signs."""

import os
import re
import tempfile
from hashlib import sha256
from pathlib import Path

from bench.output import table
from tests.support.aws import KEYS, NO_OTHER_KEYS, boto3_client
from tests.support.programs import HOST, Outrigger, Program, find


class Moto(Program):
    def command(self):
        return [find("moto_server"), "--host", HOST, "--port", self.port]


def _peak_megabytes(proxy):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{proxy.process.pid}/status").read_text())[1]) / 1000


def _upload(s3, megabytes):
    """Returns whether it came back whole."""
    sent, stored = sha256(), sha256()
    with tempfile.NamedTemporaryFile() as file:
        for _ in range(megabytes):
            file.write(piece := os.urandom(1_000_000))
            sent.update(piece)
        file.flush()
        s3.upload_file(file.name, "shop", "a b/export.bin")
    for piece in s3.get_object(Bucket="shop", Key="a b/export.bin")["Body"].iter_chunks(1 << 20):
        stored.update(piece)
    return sent.digest() == stored.digest()


def signed_upload():
    """Multipart uploads to moto, each part signed anew"""
    if not find("moto_server"):
        print("\nsigned_upload is left out, since moto_server is not on the PATH.")
        return
    os.environ.update(NO_OTHER_KEYS)
    with Moto() as moto:
        policy = {"upstream": f"http://{HOST}:{moto.port}", "aws": {"services": ["s3"], **KEYS}}
        with Outrigger(hosts={"s3.aws.test": policy}) as proxy:
            s3 = boto3_client("s3", proxy, endpoint_url="https://s3.aws.test")
            s3.create_bucket(Bucket="shop", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
            before, rows = _peak_megabytes(proxy), []
            for megabytes in (100, 200, 400):
                is_whole = _upload(s3, megabytes)
                growth = _peak_megabytes(proxy) - before
                rows.append([f"{megabytes} MB", "yes" if is_whole else "NO", f"{growth:.0f}"])
    table("boto3 uploads to moto over HTTPS", ["", "Whole", "Growth of the proxy's peak memory, MB"], rows)
