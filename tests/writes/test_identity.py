"""Which writes are copies, namesakes, or for one record."""

import pytest

from proxy.http1.heads import parse_request
from proxy.store.sealing import Hasher
from proxy.writes import identity
from proxy.writes.identity import Identity, Sent, identity_of
from tests.support.simulation.stage import policy_of

KEY = Hasher("k", b"a key")
ANN = {"Authorization": "Bearer ann"}


def write(*call, key=KEY, **differences):
    return identity_of(as_sent(*call, **differences), key)


def as_sent(method="POST", target="/orders", headers=None, *, ignore=(), policy=None, **differences):
    fields = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
    sent = Sent(
        request=parse_request(bytearray(f"{method} {target} HTTP/1.1\r\n{fields}\r\n".encode())),
        policy=policy_of(**policy or {"idempotency": {"ignore": list(ignore)}}),
        client_name=None,
        address="10.0.0.1",
        addressed_to="http://api.test",
        destination="https://api.test",
        route="POST /orders",
        route_conditions="",
        references=(),
        body="bolts",
        replaces=method in ("PUT", "PATCH", "DELETE"),
    )
    return sent._replace(**differences)


def order(no="17", **differences):
    return write(references=(no,), **differences)


@pytest.mark.parametrize(
    "difference",
    [
        {"method": "PUT"},
        {"target": "/orders/"},
        {"target": "/orders?draft=1"},
        {"target": "/orders?api_key=a"},
        {"headers": {"X-Username": "bob"}},
        {"headers": {"X-Password": "bob"}},
        {"headers": {"X-Booking-Date": "2027-01-01"}},
        {"headers": {"User-Agent": "curl"}},
        {"headers": {"Cookie": "theme=dark"}},
        {"headers": {"Idempotency-Key": "k"}},
        {"headers": ANN},
        {"body": "nuts"},
        {"address": "10.0.0.2"},
        {"client_name": "shop"},
        {"addressed_to": "http://alias.test"},
        {"destination": "https://staging.test"},
        {"references": ("17",)},
    ],
    ids=str,
)
def test_write_that_differs_in_this_is_no_copy(difference):
    assert not identity.is_copy(write(**difference), write())


@pytest.mark.parametrize(
    "name", ["X-Request-Id", "X-Correlation-ID", "traceparent", "Date", "X-Retry-Count", "Host", "Content-Length"]
)
def test_header_that_changes_with_each_try_makes_no_difference(name):
    assert identity.is_copy(write(headers={name: 1}), write(headers={name: 2}))


def test_routes_own_correlation_header_makes_no_difference():
    policy = {"correlation": {"header": "X-Flow"}}
    assert identity.is_copy(write(headers={"X-Flow": 1}, policy=policy), write(headers={"X-Flow": 2}, policy=policy))


def test_idempotency_key_counts_whatever_its_header_is_called():
    first, second = (
        write(headers={"X-Request-Id": n}, policy={"idempotency": {"header": "X-Request-Id"}}) for n in "12"
    )
    assert not identity.is_copy(first, second)


def test_route_without_keys_or_correlation_has_copies():
    policy = {"idempotency": {"header": False}, "correlation": {"header": False}}
    assert identity.is_copy(write(headers=ANN, policy=policy), write(headers=ANN, policy=policy))


def test_order_of_headers_makes_no_difference():
    fields = {"A": 1, "B": 2, "X-Api-Key": 3, **ANN}
    assert identity.is_copy(write(headers=fields), write(headers=dict(reversed(fields.items()))))


@pytest.mark.parametrize("boundary", ["b", '"b; c"'])
def test_multipart_boundary_makes_no_difference(boundary):
    first, second = ({"Content-Type": f"multipart/form-data; Boundary={one}"} for one in ("a", boundary))
    assert identity.is_copy(write(headers=first), write(headers=second))


def test_boundary_counts_in_any_other_header():
    assert not identity.is_copy(write(headers={"X-Map": "a; boundary=1"}), write(headers={"X-Map": "a; boundary=2"}))


@pytest.mark.parametrize(
    "varied",
    [
        lambda n: {"headers": {"SENT_AT": n}},
        lambda n: {"target": f"/orders?sent%5Fat={n}&a=1"},
        lambda n: {"target": f"/orders?a=1{'&' * n}"},
    ],
)
def test_ignored_header_or_parameter_makes_no_difference(varied):
    assert identity.is_copy(write(**varied(1), ignore=["sent_at"]), write(**varied(2), ignore=["sent_at"]))


@pytest.mark.parametrize("name", ["Authorization", "Cookie", "X-Api-Key", "X-Password"])
def test_credential_in_a_header_counts_though_it_is_ignored(name):
    first, second = (write(headers={name: f"sid={who}"}, ignore=[name]) for who in ("ann", "bob"))
    assert not identity.is_copy(first, second) and identity.differs_only_in_credential(first, second)


@pytest.mark.parametrize("known_by", [{"headers": ANN}, {"target": "/orders?api_key=a"}, {"client_name": "shop"}])
def test_client_with_a_credential_or_a_name_is_the_same_from_any_address(known_by):
    assert identity.is_copy(write(**known_by, address="10.0.0.2"), write(**known_by))


@pytest.mark.parametrize(
    "no_credential", [{"headers": {"Cookie": "_ga=1"}}, {"target": "/orders?token=a", "ignore": ["token"]}]
)
def test_address_counts_if_no_credential_does(no_credential):
    assert not identity.is_copy(write(**no_credential, address="10.0.0.2"), write(**no_credential))


def test_named_clients_with_one_key_are_two():
    assert not identity.is_copy(write(headers=ANN, client_name="shop"), write(headers=ANN, client_name="erp"))


def test_write_whose_body_is_unknown_is_nobodys_copy():
    assert not identity.is_copy(write(body=None), write(body=None))


def test_hash_by_an_earlier_key_or_release_still_matches():
    old = write(key=Hasher("old", b"an earlier key"))
    assert not identity.is_copy(write(), old)
    assert identity.is_copy(write()._replace(aliases=frozenset({old.copy})), old)


def test_key_in_the_query_is_a_credential_and_other_parameters_are_content():
    first = write(target="/orders?api_key=a&n=1")
    assert identity.differs_only_in_credential(write(target="/orders?api_key=b&n=1"), first)
    assert not identity.differs_only_in_credential(write(target="/orders?api_key=a&n=2"), first)


@pytest.mark.parametrize(
    "difference",
    [
        {"headers": ANN},
        {"target": "/orders/?draft=1"},
        {"target": "/%6Frders"},
        {"body": None},
        {"client_name": "shop"},
        {"addressed_to": "http://alias.test"},
        {"route": "POST /*"},
        {"key": Hasher("new", b"after the key was lost")},
    ],
    ids=str,
)
def test_namesake_may_differ_in_this(difference):
    assert identity.is_namesake(order(**difference), order())


@pytest.mark.parametrize(
    "difference",
    [
        {"no": "170"},
        {"method": "PUT"},
        {"target": "/invoices"},
        {"destination": "https://staging.test"},
        {"route_conditions": "SOAPAction is Cancel"},
    ],
    ids=str,
)
def test_write_that_differs_in_this_is_no_namesake(difference):
    assert not identity.is_namesake(order(**difference), order())


def test_every_part_of_a_reference_counts():
    assert not identity.is_namesake(write(references=("17", "ann")), write(references=("17", "bob")))


def test_idempotency_key_alone_makes_no_namesake():
    assert not identity.is_namesake(write(headers={"Idempotency-Key": "k"}), write(headers={"Idempotency-Key": "k"}))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (order(), order(route="POST /*")),
        (order(), order(target="/orders/cancel")),
        (write("PUT", "/stock/a"), write("POST", "/stock/a/")),
        (write("PUT", "/stock?sku=a&api_key=1"), write("DELETE", "/stock?sku=a&api_key=2")),
        (order(), write("DELETE", "/orders/17")),
        (order("a b/ü"), write("POST", "/orders/a%20b%2F%C3%BC/lines?n=1")),
    ],
)
def test_writes_for_one_record(one, other):
    assert identity.is_for_one_record(one, other) and identity.is_for_one_record(other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (write(), write()),
        (order(), order("18")),
        (order(), order(route="POST /invoices", target="/invoices")),
        (order(), order(destination="https://staging.test")),
        (order(), write("DELETE", "/orders/170")),
        (order(), write("DELETE", "/orders")._replace(url=None)),
        (write("PUT", "/stock?sku=a"), write("PUT", "/stock?sku=b")),
        (write("PUT", "/stock/a"), write("PUT", "/stock/a/b")),
        (Identity(replaces=True), Identity()),
    ],
)
def test_writes_for_two_records(one, other):
    assert not identity.is_for_one_record(one, other) and not identity.is_for_one_record(other, one)


def test_every_home_that_a_url_lies_within_can_be_listed():
    paths = [("/", "orders"), ("/orders", "17"), ("/orders/17", "lines")]
    homes = [order(no, target=path).home for path, no in paths]
    assert identity.homes_around(write(target="/orders/17/lines?n=1").url) == homes


def test_path_of_very_many_segments_has_a_short_hash_that_tells_it_from_others():
    first, second = (write(target="/a" * 10_000 + end).url for end in "12")
    assert first != second and len(first) < 400


@pytest.mark.parametrize(
    ("earlier", "is_same"),
    [
        (write(), True),
        (write(headers=ANN, address="10.0.0.2"), True),
        (Identity(), True),
        (write(address="10.0.0.2"), False),
        (write(client_name="10.0.0.1"), False),
    ],
    ids=["after a login", "from elsewhere", "of a release", "another address", "a name like its address"],
)
def test_sender_is_known_by_client_or_credential(earlier, is_same):
    assert identity.has_same_sender(write(headers=ANN), earlier) is is_same


def test_writes_without_a_credential_do_not_share_one():
    assert not identity.has_same_credential(write(), write())


def test_hashes_are_those_that_stored_entries_have():
    assert order(target="/orders?a=1&api_key=k", headers=ANN | {"X-Shop": "b"}, client_name="shop") == Identity(
        client="@shop",
        caller="6e49cbe6d223d1af9dad6bab07fe841d",
        content="f609d101a64c975325a5419bd1f7c09e",
        copy="ab3aeeacbba710f18eddad5c975d0124",
        namesake="17 a866ca997440801ef6737ab8f6359508",
        record="17 24d44d99aeec2d76a5f02b859a619d3d",
        url="ac295367d607feb5cde47057?aa2500cfe3f3554b127aea2b3e10b190",
        home="ac295367d607feb5cde470571828d371ff0b",
    )
    assert write("PUT", "/" + "/".join(map(str, range(30)))).url[-13:] == "9b80d01c3c50?"


def test_a_resemblance_knows_a_named_client_by_its_name_and_any_other_by_its_address():
    def counted(name, address):
        return identity.counted_text(as_sent(client_name=name, address=address))

    assert counted("ann", "10.0.0.1") == counted("ann", "10.0.0.2") != counted("bob", "10.0.0.2")
    assert counted(None, "10.0.0.1") != counted(None, "10.0.0.2")


def test_hash_of_a_reference_begins_with_its_first_sixteen_characters_as_they_are_shown():
    assert identity.sorted_by("INV\x002027-0000012345", 1) == f"INV\\x002027-0000 {identity.plain_hash(1)}"
