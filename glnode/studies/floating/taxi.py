"""Real mobility for a floating scenario: zone visits and contacts from GPS samples of taxis."""

from pathlib import Path

import numpy as np

from glnode.common.errors import InputError
from glnode.studies.floating.contacts import ContactTrace, find_contacts
from glnode.studies.floating.mobility import Segments, compute_time_within
from glnode.studies.floating.scenario import Scenario
from glnode.topology.geography import to_local_metres
from glnode.workloads.taxi import read_gps_samples

# A faster move between two samples is a GPS error.
MAX_SPEED_M_S = 50.0


def read_taxi_trace(path: Path, center: tuple[float, float], scenario: Scenario) -> ContactTrace:
    """Return the trace of the zone around `center` (longitude, latitude), from the first taxi in it on.

    Each trip is a node, which moves in a straight line between its samples.
    """
    blocks, trip_count = [], 0
    for samples in read_gps_samples(path):
        trip_ids, trips = np.unique(samples.trips, return_inverse=True)
        points = to_local_metres(samples.longitudes, samples.latitudes, center)
        first = np.flatnonzero(trips[1:] == trips[:-1])
        times_s, length_s = samples.times_s[first], np.diff(samples.times_s)[first]
        velocity = np.diff(points, axis=0)[first] / length_s[:, None]
        enter_s, leave_s = compute_time_within(points[first], velocity, scenario.radius_m)
        enter_s, leave_s = np.maximum(enter_s, 0), np.minimum(leave_s, length_s)
        used = np.flatnonzero((enter_s < leave_s) & (np.hypot(*velocity.T) <= MAX_SPEED_M_S))
        entry = points[first[used]] + velocity[used] * enter_s[used, None]
        nodes = trip_count + trips[first[used]]
        blocks.append((nodes, (times_s + enter_s)[used], (times_s + leave_s)[used], entry, velocity[used]))
        trip_count += len(trip_ids)
    if not any(len(block[0]) for block in blocks):
        raise InputError(
            f"{path} has no trip within {scenario.radius_m:g} m of longitude {center[0]}, latitude "
            f"{center[1]}. Set zone.center=[LONGITUDE,LATITUDE], or a larger floating.radius_m."
        )
    nodes, start_s, end_s, entry, velocity = map(np.concatenate, zip(*blocks, strict=True))
    start_s, end_s = start_s - start_s.min(), np.minimum(end_s - start_s.min(), scenario.end_s)
    order = np.lexsort((start_s, nodes))
    order = order[start_s[order] < scenario.end_s]
    paths = Segments(nodes[order], start_s[order], end_s[order], entry[order], velocity[order])
    return find_contacts(paths, scenario.copy_with(speed_m_s=MAX_SPEED_M_S))
