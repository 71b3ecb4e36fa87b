import pytest

from glnode.common.errors import InputError
from glnode.common.settings import build_settings
from glnode.scaling.settings import PolicySettings


def test_exact_name_beats_longer_pattern_which_beats_shorter():
    settings = PolicySettings(
        capacity=1,
        series={
            "shop-a": {"capacity": 4},
            "shop-[ab]*": {"capacity": 3},
            "s*": {"capacity": 2, "startup": "3m"},
        },
    )
    assert [settings.resolve_series(name).capacity for name in ("shop-a", "shop-b", "search", "x")] == [
        4,
        3,
        2,
        1,
    ]
    assert settings.resolve_series("shop-a").startup_s == 180


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"capacity": 0}, "capacity"),
        ({"capacity": float("nan")}, "capacity"),
        ({"startup": "soon"}, "'soon' is not a duration"),
        (
            {"min_replicas": 5, "series": {"a": {"max_replicas": 2}}},
            "5 exceeds max_replicas 2 for series 'a'",
        ),
    ],
)
def test_invalid_setting_is_named(layer, message):
    with pytest.raises(InputError, match=message):
        build_settings(PolicySettings, layer)


def test_horizon_covers_longest_startup():
    assert PolicySettings(series={"vm": {"startup": "30m"}}).get_horizon(60) > 31
