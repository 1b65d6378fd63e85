import pytest
import win32api
import win32security

from proxy import acl
from proxy.ca.authority import Authority
from proxy.failure import StartError
from tests.support.peers import post
from tests.support.programs import HOST, wait_for
from tests.windows.support import PATIENCE, UNDER_WINE, admitted

EVERYONE, SYSTEM, ADMINISTRATORS = "S-1-1-0", "S-1-5-18", "S-1-5-32-544"
TOKEN = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_QUERY)
USER = win32security.ConvertSidToStringSid(win32security.GetTokenInformation(TOKEN, win32security.TokenUser)[0])
PRIVATE = {USER, SYSTEM, ADMINISTRATORS}


@pytest.fixture
def open_folder(tmp_path):
    """As under C:\\ProgramData."""
    acl.make_folder(folder := tmp_path / "open", acl.owner_and_administrators() + acl.READ_BY_ALL)
    assert EVERYONE in admitted(folder)
    return folder


@pytest.mark.parametrize("name", ["new", "."], ids=["new", "empty"])
def test_state_folder_is_private_but_for_what_clients_read(open_folder, name):
    Authority(state := open_folder / name)
    assert {USER, SYSTEM} <= admitted(state) <= PRIVATE
    assert all(EVERYONE in admitted(state / one) for one in ("public", "public/ca.pem", "environment"))


@pytest.mark.skipif(UNDER_WINE, reason="Wine's files inherit no rights")
def test_files_inherit_that(start, api, open_folder):
    policy = {"snapshots": True, "routes": [{"match": "POST /jobs", "outbox": {"after": 0}}]}
    proxy, server = start(server={"state_dir": str(state := open_folder / "state")}, hosts={HOST: policy}), api(400)
    assert [post(proxy, server.url + path).status for path in ("/", "/jobs")] == [400, 202]
    snapshots = wait_for(lambda: list(state.glob("snapshots/*.json")), PATIENCE)
    names = "ca.key", "outbox.key", "outbox.db", "outbox.db-wal", "journal.db", "journal.db-wal"
    assert all(admitted(path) == PRIVATE for path in (*snapshots, *(state / name for name in names)))


def test_open_folder_with_other_files_is_left_alone_and_gets_no_key(open_folder):
    (open_folder / "orders.csv").touch()
    with pytest.raises(StartError, match=r"orders\.csv; the state needs a folder of its own"):
        Authority(open_folder)
    assert EVERYONE in admitted(open_folder) and [path.name for path in open_folder.iterdir()] == ["orders.csv"]
