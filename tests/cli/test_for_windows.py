"""The parts of the Windows support that run anywhere. `make windows` checks the rest."""

from pathlib import Path

import pytest

from proxy.app.batch_file import batch_line
from proxy.config.document import variables_in
from proxy.service.identity import Service
from tests.support.programs import outrigger


def test_service_says_that_it_is_for_windows():
    done = outrigger("service", "install", "-c", "outrigger.yaml")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and "is for Windows" in done.stderr


def test_sid_is_the_one_that_windows_gives_a_service():
    published = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"
    assert Service("TrustedInstaller", Path(), Path()).sid == published


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_service_keeps_only_the_variables_that_its_file_reads(encoding):
    text = 'a: "${KEY} ${PORT:-80} $${ESCAPED}"  # ${COMMENT}\nb: ~/ca.pem\nc: ${KEY}'
    assert variables_in(text.encode(encoding)) == ["KEY", "PORT", "USERPROFILE"]


@pytest.mark.parametrize(
    ("word", "written"),
    [
        ("/v", "/v"),
        ("C:\\data\\", "C:\\data\\"),
        ("", '""'),
        ("a=b", '"a=b"'),
        ('"&calc', '"""&calc"'),
        ("a b\\", '"a b\\\\"'),
        ("%OS%", '"%OUTRIGGER_PERCENT%OS%OUTRIGGER_PERCENT%"'),
    ],
)
def test_argument_of_a_batch_file_is_inert(word, written):
    assert batch_line("cmd", "job.cmd", [word]) == f'"cmd" /d /v:off /s /c ""job.cmd" {written}"'
