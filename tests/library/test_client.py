"""`glnode.Client` against a real node."""

import numpy as np
import pandas as pd
import pytest

import glnode
from glnode.daemon.client import ApiError

TOKEN = "a-token-for-the-client-tests"


@pytest.fixture(scope="module")
def node(start_module_node):
    settings = {"api.write_token": TOKEN, "data.timezone": "Asia/Tokyo", "policy.capacity": 10}
    return start_module_node("--step", "1h", settings=settings)


@pytest.fixture
def client(node):
    return glnode.Client(node.url, TOKEN)


def make_times(periods, freq="h"):
    end = pd.Timestamp.now("UTC").floor("h")
    return pd.date_range(end=end, periods=periods + 1, freq=freq)[:-1]


def test_observations_return_as_history_and_forecasts(client):
    frame = pd.DataFrame({"a/b größe": 3600.0, "other": np.arange(48.0) % 5}, make_times(48))
    frame.iloc[3, 1] = np.nan
    assert client.add_observations(frame).accepted == 95
    history = client.get_history("other", 48)
    assert history.ds.tolist() == frame.index.tolist()
    np.testing.assert_array_equal(history.y, frame.other)
    assert set(client.get_history().unique_id) == set(client.list_series().unique_id) >= set(frame)

    result = client.get_forecast("a/b größe", horizon=3, quantiles=[0.999])
    assert list(result) == ["unique_id", "ds", "mean", "q10", "q50", "q90", "q99.9", "method", "stale"]
    assert result.ds[0] == frame.index[-1] + pd.Timedelta("1h")
    np.testing.assert_allclose(result["mean"], [3600] * 3, rtol=0.02)
    assert set(client.get_forecast().unique_id) >= set(frame)


def test_times_with_no_zone_are_in_the_zone_of_the_node(client):
    times = make_times(3)
    local = times.tz_convert("Asia/Tokyo").tz_localize(None)
    client.add_observations(pd.DataFrame({"unique_id": 7, "ds": local, "y": [1, 2, 3]}))
    assert client.get_history(7).ds.tolist() == times.tolist()


def test_rows_longer_than_the_step_need_their_interval(client):
    frame = pd.DataFrame({"coarse": 100.0}, make_times(10, "2h"))
    with pytest.raises(ValueError, match="interval='7200s'"):
        client.add_observations(frame)
    client.add_observations(frame, interval="2h")
    assert client.get_history("coarse").y.tolist() == [50] * 20


def test_imported_rate_gives_the_replica_count(client, tmp_path):
    pd.DataFrame({"rate": "45 req/s"}, make_times(24 * 12, "5min")).rename_axis("Time").to_csv(
        tmp_path / "a.csv"
    )
    assert client.import_file(tmp_path / "a.csv").accepted == 24 * 12
    assert client.get_history("rate").y.tolist() == [45] * 24
    assert client.get_replicas("rate").replicas.tolist() == [5]
    assert client.get_replicas().set_index("unique_id").replicas["rate"] == 5
    assert "total" in client.get_savings()


def test_events_are_added_listed_and_deleted(client):
    start = pd.Timestamp("2031-11-28 08:00", tz="Europe/Lisbon")
    event_id = client.add_event(
        "planned", start=start, end=start + pd.Timedelta("4h"), factor=3, series="sale"
    )
    assert client.list_events()[["id", "start", "factor"]].to_numpy().tolist() == [[event_id, start, 3]]
    client.delete_event(event_id)
    assert client.list_events().empty


def test_range_and_series_are_deleted(client):
    times = make_times(4)
    client.add_observations(pd.Series([1, 2, 3, 4], times, name="old"))
    client.delete_series("old", start=times[1], end=times[3])
    np.testing.assert_array_equal(client.get_history("old").y, [1, np.nan, np.nan, 4])
    client.delete_series("old")
    with pytest.raises(ApiError, match="old") as error:
        client.get_history("old")
    assert error.value.status == 404


def test_url_and_token_default_to_the_environment(node, monkeypatch):
    monkeypatch.setenv("GLNODE_URL", node.url)
    with pytest.raises(ApiError) as error:
        glnode.Client().delete_event("1")
    assert error.value.status == 401
    monkeypatch.setenv("GLNODE_TOKEN", TOKEN)
    assert glnode.Client().get_status()["step_seconds"] == 3600
    assert TOKEN not in repr(glnode.Client())
