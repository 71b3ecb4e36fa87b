import contextlib

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from glnode.common.errors import PeerError
from glnode.protocol import wire
from glnode.protocol.compression import compress_top_k, compress_weights, select_indices
from glnode.protocol.messages import FullModelRequest, ModelMessage, PullRequest, StoppedNotice

weights = arrays(np.float32, st.integers(1, 300), elements=st.floats(-100, 100, width=32))
seeds = st.integers(0, 2**32 - 1)
samples = st.builds(compress_weights, weights, st.floats(0.01, 1), st.booleans(), seeds) | st.builds(
    lambda values, *rest: compress_top_k(values, 0 * values, *rest),
    weights,
    st.floats(0.01, 1),
    st.booleans(),
    seeds,
)
models = st.builds(ModelMessage, samples, st.integers(0, wire.MAX_AGE), st.booleans())


@given(models | st.sampled_from([StoppedNotice(), FullModelRequest(), PullRequest()]))
def test_a_message_survives_the_wire(message):
    assert wire.decode(wire.encode(message)) == message


@given(weights, st.floats(0.01, 1), st.booleans(), seeds)
def test_a_sample_restores_its_weights_to_half_a_quantisation_level(values, share, quantise, seed):
    patch = compress_weights(values, share, quantise, seed).expand()
    assert len(patch.values) == max(1, round(share * len(values)))
    limit = np.abs(values).max() / 253 + 1e-35 if quantise else 0
    assert np.abs(patch.apply_to(values) - values).max() <= limit


def test_version_1_bytes_mean_what_the_docs_say():
    body = b"\x98\xa5model\x05\xc2\x06\x02\x2a\xc4\x02\x7f\xc0\xc4\x04\x00\x00\x00\x3f"
    message = wire.decode(body)
    keys = np.random.PCG64(42).random_raw(6).tolist()
    assert keys[0] == 14276969152011380360
    assert list(message.sample.expand().where) == sorted(keys.index(key) for key in sorted(keys)[:2])
    assert (message.age, list(message.sample.expand().values)) == (5, [63.5, -32])


def test_every_position_is_equally_likely():
    counts = np.bincount(np.concatenate([select_indices(40, 10, seed) for seed in range(2000)]))
    assert counts == pytest.approx(np.full(40, 500), abs=80)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xc1",
        b"\x91" * 100_000,
        b"\xdd\xff\xff\xff\xff",
        msgpack.packb({"model": 1}),
        msgpack.packb(["model", 1, False, 4, 4, 0, b"short", b""]),
        msgpack.packb(["model", 1, False, 1, 2, 0, bytes(8), b""]),
        msgpack.packb(["model", -1, False, 1, 1, 0, bytes(4), b""]),
        msgpack.packb(["model", 1, False, 1, 1, -1, bytes(4), b""]),
        msgpack.packb(["model", 1, False, 8, 1, 0, bytes(4), b"", b"\x80"]),
        msgpack.packb(["sparse", 1, False, 8, 1, 0, bytes(4), b"", b"\xc0"]),
        msgpack.packb(["sparse", 1, False, 4, 1, 0, bytes(4), b"", b"\x01"]),
        msgpack.packb(["sparse", 1, False, 2**60, 1, 0, bytes(4), b"", b"\x80"]),
    ],
    ids=range(13),
)
def test_nonsense_is_the_peers_error(body):
    with pytest.raises(PeerError):
        wire.decode(body)


@settings(max_examples=300)
@given(models, st.lists(st.tuples(st.integers(0, 40), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_message_is_rejected_or_still_consistent(message, damage):
    body = bytearray(wire.encode(message))
    for index, byte in damage:
        body[index % len(body)] = byte
    with contextlib.suppress(PeerError):
        decoded = wire.decode(bytes(body))
        if isinstance(decoded, ModelMessage) and decoded.sample.size == message.sample.size:
            assert len(decoded.sample.expand().apply_to(np.zeros(message.sample.size))) == message.sample.size
