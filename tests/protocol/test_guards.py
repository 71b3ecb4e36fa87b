import pytest

from glnode.protocol.counters import Counters
from glnode.protocol.guards import describe_signature_difference
from glnode.protocol.liveness import FailureDetector


@pytest.mark.parametrize(
    ("remote", "expected"),
    [
        ("net-5/h6/init0/900s", "learning.horizon must"),
        ("net-5/h12/init0/60s", "step must"),
        ("net-5/h12/init1/60s", "learning.init_seed and step must"),
        ("net-6/init0/900s", "the model's version differs"),
        ("lstm-1/init0/900s", "learning.model differs"),
    ],
)
def test_a_signature_difference_names_its_setting(remote, expected):
    assert describe_signature_difference("net-5/h12/init0/900s", remote).startswith(expected)


def test_a_peer_is_dead_after_three_consecutive_misses_and_alive_after_one_response():
    detector, states = FailureDetector(), []
    for outcome in "0100100001":
        detector.record_probe(outcome == "1")
        states.append(int(detector.alive))
    assert states == [0, 1, 1, 1, 1, 1, 1, 0, 0, 1]


def test_counters_of_state_format_1_load_and_keep_their_keys():
    stored = {"updates": 5, "merges": 4, "rollbacks": 3, "sent": 2, "received": 1}
    stored |= {"discarded": {"busy": 6}, "rejected": {"loss": 7}}
    assert Counters.from_dict(stored).to_dict() == stored | {"rollbacks_by_reason": {}}
