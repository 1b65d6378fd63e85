import os
import tracemalloc

import psutil
from hypothesis import given
from hypothesis import strategies as st

from proxy.message import Request
from proxy.pipeline.spool import Spool, SpoolSpace
from proxy.pipeline.upload import OwnBody, Upload


def content(spool):
    read = b""
    while data := spool.read(len(read)):
        read += data
    return read


def filled(space, data):
    spool = Spool(space)
    assert spool.append(data)
    return spool


def test_spools_share_one_cap_and_a_refusal_loses_nothing():
    space, data = SpoolSpace(1 << 20), os.urandom(900_000)
    first, second, read = Spool(space), Spool(space), b""
    assert all(first.append(data[at : at + 30_000]) for at in range(0, len(data), 30_000))
    assert not second.append(data) and not first.append(data)
    while len(read) < first.size:
        read += first.read(len(read))
    first.close()
    assert read == data and second.append(data)
    second.close()
    assert space.free == 1 << 20


def test_bodies_past_the_bound_on_memory_share_one_descriptor():
    space, data, before = SpoolSpace(memory=1 << 20), os.urandom(60_000), psutil.Process().num_fds()
    tracemalloc.start()
    spools = [filled(space, data) for _ in range(300)]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2 << 20 and psutil.Process().num_fds() <= before + 1
    for spool in spools:
        assert content(spool) == data
        spool.close()
    assert space.free_memory == 1 << 20 and psutil.Process().num_fds() <= before


def test_short_body_is_kept_though_large_ones_have_taken_all_the_room():
    (source := OwnBody()).add(b"bolt", is_last=True)
    upload = Upload(source, Request.made("POST", "/"), SpoolSpace(size=0), max_body=100)
    assert upload.begin() == upload.begin() == (b"bolt", "")


def test_body_is_sent_again_whole_from_its_start_and_the_spool():
    source, pieces = OwnBody(), [os.urandom(size) for size in (5000, 3000, 5000, 100_000)]
    upload = Upload(source, Request.made("POST", "/"), SpoolSpace(), max_body=1 << 20)
    for piece in pieces:
        source.add(piece, is_last=piece is pieces[-1])
        upload.absorb()
    sent = upload.begin()[0]
    while not upload.sent:
        sent += upload.next()
    assert sent == upload.contents() == b"".join(pieces)


def test_disk_is_reused_and_given_back():
    space = SpoolSpace(memory=0)
    first, second = filled(space, b"a" * 9000), filled(space, b"b" * 9000)
    first.close()
    third = filled(space, b"c" * 9000)
    filled(space, bytes(1 << 20)).close()
    assert os.fstat(space.file._file.fileno()).st_size == 128 << 10
    second.close()
    third.close()


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 0, 1, 40_000, 65_535, 65_536, 140_000]))))
def test_bodies_that_grow_and_end_in_any_order_never_mix(steps):
    space = SpoolSpace(memory=70_000)
    spools, expected = [Spool(space) for _ in range(3)], [b""] * 3
    for which, size in steps:
        if size:
            data = os.urandom(size)
            assert spools[which].append(data)
            expected[which] += data
        else:
            spools[which].close()
            expected[which] = b""
    assert list(map(content, spools)) == expected
    for spool in spools:
        spool.close()
