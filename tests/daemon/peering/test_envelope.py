import pytest
from hypothesis import given
from hypothesis import strategies as st

from glnode.common.errors import InputError, PeerError
from glnode.daemon.peering.envelope import ANY_SESSION, REPLAY_WINDOW_SIZE, ReplayWindow, Sealer
from glnode.daemon.peering.settings import PeerSettings, generate_key

OLD, NEW = b"o" * 32, b"n" * 32


def capture_reason(function):
    with pytest.raises(PeerError) as caught:
        function()
    return caught.value.reason


def test_content_is_hidden_and_opens_with_any_listed_key():
    sealed = Sealer([OLD, NEW]).encrypt_content(ANY_SESSION, b"secret weights")
    assert b"secret" not in sealed
    assert Sealer([NEW, OLD]).open(sealed).content == b"secret weights"
    assert capture_reason(lambda: Sealer([NEW]).open(sealed)) == "key"


@given(st.integers(0, 61), st.integers(1, 255))
def test_no_byte_can_be_changed(index, flip):
    sealed = bytearray(Sealer([OLD]).encrypt_content(ANY_SESSION, b"hello"))
    sealed[index] ^= flip
    assert capture_reason(lambda: Sealer([OLD]).open(bytes(sealed))) == ("key" if index else "version")


def test_window_admits_each_counter_once_in_any_order():
    window = ReplayWindow(start=10)
    counters = [13, 11, 12, *range(14, 14 + 2 * REPLAY_WINDOW_SIZE)]
    for counter in counters:
        window.accept_counter(counter)
    assert {capture_reason(lambda c=counter: window.accept_counter(c)) for counter in [10, *counters]} == {
        "replay"
    }


def test_keys_come_from_the_settings_and_then_the_file(tmp_path):
    first, second = generate_key(), generate_key()
    (tmp_path / "keys").write_text(f"\ufeff# rotated\r\n\r\n {second} \r\n")
    keys = PeerSettings(keys=[first], key_file=tmp_path / "keys").load_keys()
    assert keys == PeerSettings(keys=[first, second]).load_keys() and len(set(keys)) == 2


def test_a_bad_key_is_named_by_position_and_not_printed():
    with pytest.raises(InputError, match="key 2") as caught:
        PeerSettings(keys=[generate_key(), "hunter2"]).load_keys()
    assert "hunter2" not in str(caught.value)
