"""Random-direction mobility, as the straight path segments that nodes travel inside the zone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from glnode.studies.floating.scenario import Scenario

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Segments:
    """Path segments inside the zone, sorted by node and time. The zone's centre is the origin."""

    node: Indices
    start_s: Floats
    end_s: Floats
    position: Floats  # (segments, 2), at start_s
    velocity: Floats  # (segments, 2)

    def get_position(self, indices: Indices, time_s: Floats | float) -> Floats:
        """Return the positions at `time_s` on the segments `indices`, extrapolated beyond their ends."""
        return self.position[indices] + self.velocity[indices] * (time_s - self.start_s[indices])[:, None]


def compute_time_within(position: Floats, velocity: Floats, radius: float) -> tuple[Floats, Floats]:
    """Return when moving points enter and leave `radius` of the origin; (inf, -inf) if never."""
    speed2 = np.einsum("ij,ij->i", velocity, velocity)
    outward = np.einsum("ij,ij->i", position, velocity)
    excess = np.einsum("ij,ij->i", position, position) - radius**2
    with np.errstate(divide="ignore", invalid="ignore"):
        middle = np.where(speed2 > 0, -outward / speed2, 0.0)
        half2 = middle**2 - excess / speed2
        half = np.where(half2 > 0, np.sqrt(half2), -np.inf)
    return middle - half, middle + half


def generate_random_paths(scenario: Scenario, rng: np.random.Generator) -> Segments:
    """Move every node from a uniform position, which is the stationary distribution, until `end_s`."""
    half_side = scenario.square_m / 2
    node = np.arange(scenario.nodes)
    now = np.zeros(scenario.nodes)
    position = rng.uniform(-half_side, half_side, (scenario.nodes, 2))
    velocity = _sample_headings(scenario.nodes, rng) * scenario.speed_m_s
    segments = []
    while len(node):
        # The time to the next turn is memoryless, so it may be resampled after a bounce.
        to_turn = rng.exponential(scenario.turn_s, len(node))
        with np.errstate(divide="ignore"):
            to_wall = np.abs((np.copysign(half_side, velocity) - position) / velocity)
        length = np.minimum(np.minimum(to_turn, to_wall.min(axis=1)), scenario.end_s - now)

        first, last = compute_time_within(position, velocity, scenario.radius_m)
        first, last = np.maximum(first, 0), np.minimum(last, length)
        is_in_zone = first < last
        entry = position[is_in_zone] + velocity[is_in_zone] * first[is_in_zone, None]
        segments.append(
            (
                node[is_in_zone],
                (now + first)[is_in_zone],
                (now + last)[is_in_zone],
                entry,
                velocity[is_in_zone],
            )
        )

        is_active = length < scenario.end_s - now
        now = now + length
        position = position + velocity * length[:, None]
        velocity = np.where(to_wall <= length[:, None], -velocity, velocity)
        turning = to_turn <= length
        velocity[turning] = _sample_headings(int(turning.sum()), rng) * scenario.speed_m_s
        node, now, position, velocity = (
            node[is_active],
            now[is_active],
            position[is_active],
            velocity[is_active],
        )
    columns = [np.concatenate(column) for column in zip(*segments, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return Segments(*(column[order] for column in columns))


def _sample_headings(count: int, rng: np.random.Generator) -> Floats:
    angle = rng.uniform(0, 2 * np.pi, count)
    return np.column_stack([np.cos(angle), np.sin(angle)])
