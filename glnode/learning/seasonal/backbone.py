"""The pretrained network. Attention over lagged windows builds seasonal profiles, and an MLP combines them.

Shapes are noted without the batch axis.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from array_api_compat import array_namespace

from glnode.learning.distribution import KNOT_LEVELS
from glnode.learning.seasonal.arrays import (
    Array,
    compress_range,
    compute_masked_mean,
    concatenate_columns,
    make_constant,
)
from glnode.learning.seasonal.inputs import BLOCK, CONTEXT, MARGIN, TOKEN_COUNT, Inputs

Parameters = Mapping[str, Array]

PROFILE_COUNT, HIDDEN_WIDTH = 8, 64
MEDIAN_INDEX = KNOT_LEVELS.index(0.5)

_DECAY_RATES = (0.0, 0.5, 0.8, 0.96)
_DECAY_WEIGHTS = tuple(tuple(rate**age for rate in _DECAY_RATES) for age in reversed(range(CONTEXT)))
_RESIDUAL_STEPS = 16
_SERIES_COUNT = PROFILE_COUNT + 1  # the recent values, and their residual from each profile
_CANDIDATE_COUNT = 3 * PROFILE_COUNT + len(_DECAY_RATES) * _SERIES_COUNT + 2
_TOKEN, _SUMMARY, _STATE, _LEAD, _LEAD_STATE = 64, 128, 288, 128, 16
_SUMMARY_INPUTS, _METADATA_INPUTS = 184, 6
# Knot i is the median plus the signed sum of the gaps between them.
_GAP_SIGNS = tuple(
    tuple((MEDIAN_INDEX <= gap < knot) - (knot <= gap < MEDIAN_INDEX) for knot in range(len(KNOT_LEVELS)))
    for gap in range(len(KNOT_LEVELS) - 1)
)

# The (inputs, outputs) of each linear layer.
LAYER_SHAPES = {
    "summary_1": (_SUMMARY_INPUTS, 192),
    "summary_2": (192, _SUMMARY),
    "token_1": (_RESIDUAL_STEPS + 3 * len(_DECAY_RATES) + BLOCK + 3 + _METADATA_INPUTS, _TOKEN),
    "token_2": (_TOKEN, _TOKEN),
    "token_context": (_TOKEN + _SUMMARY, _TOKEN),
    "attention": (_TOKEN, PROFILE_COUNT),
    "state_1": (
        _SERIES_COUNT * (_RESIDUAL_STEPS + 3 * len(_DECAY_RATES)) + 2 * _TOKEN + _SUMMARY + 24,
        _STATE,
    ),
    "state_2": (_STATE, _STATE),
    "state_shared": (_STATE, _LEAD),
    "state_leads": (_STATE, BLOCK * _LEAD_STATE),
    "lead_1": (7 * PROFILE_COUNT + TOKEN_COUNT + _LEAD_STATE, _LEAD),
    "lead_2": (_LEAD, _LEAD),
    "lead_3": (_LEAD, HIDDEN_WIDTH),
    "output": (HIDDEN_WIDTH, _CANDIDATE_COUNT + len(KNOT_LEVELS) + 3),
}
EMBEDDING_SHAPES = {"token_embedding": (TOKEN_COUNT, _TOKEN), "lead_embedding": (BLOCK, _LEAD)}


@dataclass(frozen=True)
class Outputs:
    """Values are in the units of `Inputs`, with one row for each lead time."""

    knots: Array  # (leads, KNOT_LEVELS)
    hidden: Array  # (leads, HIDDEN_WIDTH): the last hidden layer
    profiles: Array  # (leads, PROFILE_COUNT)
    biases: Array  # (PROFILE_COUNT + 1, decay rates): the recent mean of the values and of each residual


def run_backbone(parameters: Parameters, inputs: Inputs, lead_count: int = BLOCK) -> Outputs:
    """Return the forecast for the first `lead_count` lead times of the block."""
    xp = array_namespace(inputs.recent)
    summary = _apply_relu_layer(
        parameters, "summary_2", _apply_relu_layer(parameters, "summary_1", inputs.summary)
    )
    weights, token_summary = _attend_to_windows(parameters, inputs, summary)
    coverage = weights @ inputs.window_mask
    profiles = weights @ inputs.windows / (coverage + 1e-4)  # (PROFILE_COUNT, window)

    recent, recent_mask = inputs.recent[:, None], inputs.recent_mask[:, None]
    mask = xp.concat([recent_mask, recent_mask * (coverage[..., :CONTEXT] > 1e-3)], axis=1)
    residuals = xp.concat([recent, recent - profiles[..., :CONTEXT]], axis=1) * mask
    changes = xp.concat([0 * residuals[..., :1], residuals[..., 1:] - residuals[..., :-1]], axis=2)
    inverse_totals = 1 / (_sum_decayed(mask) + 1e-3)
    biases = _sum_decayed(residuals) * inverse_totals
    block = profiles[..., CONTEXT + MARGIN : -MARGIN]
    state_inputs = [
        compress_range(xp.concat([residuals[..., -_RESIDUAL_STEPS:], biases], axis=2)),
        xp.log(_sum_decayed(abs(residuals)) * inverse_totals + 0.1),
        xp.log(_sum_decayed(abs(changes) * mask) * inverse_totals + 0.1),
        compress_range(block.mean(1)),
        compress_range(block[:, 0]),
        token_summary,
        summary,
    ]
    state = _apply_relu_layer(parameters, "state_1", concatenate_columns(state_inputs, 1))
    state = state + _apply_relu_layer(parameters, "state_2", state)

    leads = slice(CONTEXT + MARGIN, CONTEXT + MARGIN + lead_count)
    windows = inputs.windows[..., leads]
    variance = weights @ (windows * windows) / (coverage[..., leads] + 1e-4) - profiles[..., leads] ** 2
    by_lead = profiles[..., CONTEXT:].mT
    center = by_lead[:, MARGIN : MARGIN + lead_count]  # (leads, PROFILE_COUNT)
    slopes = [by_lead[:, start : start + lead_count] - center for start in (0, 1, 3, 4)]
    baseline = center.mean(2)[..., None]
    lagged = (windows.mT - baseline) * inputs.window_mask[..., leads].mT
    absolute = (center + inputs.level[:, None, None]).clip(min=0)
    lead_states = _apply_layer(parameters, "state_leads", state).reshape(len(state), BLOCK, _LEAD_STATE)
    lead_inputs = [
        compress_range(xp.concat([center, *slopes, lagged], axis=2)),
        0.5 * xp.log(xp.concat([variance.mT.clip(min=0) + 0.1, absolute + 0.3], axis=2)),
        lead_states[:, :lead_count],
    ]
    hidden = _apply_layer(parameters, "lead_1", xp.concat(lead_inputs, axis=2))
    hidden = hidden + _apply_layer(parameters, "state_shared", state)[:, None]
    hidden = (hidden + parameters["lead_embedding"][:lead_count]).clip(min=0)
    hidden = _apply_relu_layer(parameters, "lead_3", hidden + _apply_relu_layer(parameters, "lead_2", hidden))
    outputs = _apply_layer(parameters, "output", hidden)

    # The median is a gated sum of candidate corrections, so it is linear in the series' values.
    profile_level = (biases[:, :1, 2] - biases[:, 1:, 2] + inputs.level[:, None]).clip(min=0)
    ratios = (biases[:, 1:, 2] / (profile_level + 1)).clip(-1, 2)[:, None]
    multiplicative = ratios * (absolute - profile_level[:, None])
    lead_candidates = xp.concat([center, sum(slopes) / 5, multiplicative], axis=2)
    shared_candidates = concatenate_columns([biases, inputs.empirical_knots[..., MEDIAN_INDEX]], 1)
    split = lead_candidates.shape[2]
    correction = (outputs[..., :split] * lead_candidates).sum(2)[..., None]
    correction = correction + outputs[..., split:_CANDIDATE_COUNT] @ shared_candidates[..., None]
    outputs = outputs[..., _CANDIDATE_COUNT:]
    median = baseline + 0.2 * correction + outputs[..., :1]
    gaps = xp.exp((outputs[..., 1:2] + outputs[..., 4:] - 0.5).clip(-15, 7))
    knots = median + _multiply_rows(gaps, make_constant(_GAP_SIGNS, median))
    # For values that are independent of their past, such as random bursts, the empirical quantiles are best.
    odds = xp.exp((2 * outputs[..., 2:4] - 3).clip(-20, 20))
    knots = (knots + odds @ inputs.empirical_knots) / (1 + odds.sum(2)[..., None])
    return Outputs(knots, hidden, center, biases)


def _attend_to_windows(parameters: Parameters, inputs: Inputs, summary: Array) -> tuple[Array, Array]:
    """Return each profile's weights, (PROFILE_COUNT, TOKEN_COUNT), and a summary of the tokens."""
    xp = array_namespace(summary)
    overlap = inputs.recent_mask[:, None] * inputs.window_mask[..., :CONTEXT]
    differences = (inputs.recent[:, None] - inputs.windows[..., :CONTEXT]) * overlap
    totals = _sum_decayed(overlap)
    inverse_totals = 1 / (totals + 1e-3)
    biases = _sum_decayed(differences) * inverse_totals
    errors = _sum_decayed(abs(differences)) * inverse_totals
    centered_errors = _sum_decayed(abs(differences - biases[..., 3:]) * overlap) * inverse_totals
    block, block_mask = (
        array[..., CONTEXT + MARGIN : -MARGIN] for array in (inputs.windows, inputs.window_mask)
    )
    available = block_mask.mean(2)[..., None]
    block = (block - compute_masked_mean(block, block_mask, 1)[:, None]) * block_mask
    token_inputs = [
        compress_range(xp.concat([differences[..., -_RESIDUAL_STEPS:], biases, block], axis=2)),
        xp.log(xp.concat([errors, centered_errors, abs(block).mean(2)[..., None]], axis=2) + 0.1),
        totals[..., 3:] / 16,
        available,
        inputs.metadata,
    ]
    tokens = _apply_layer(parameters, "token_1", xp.concat(token_inputs, axis=2))
    tokens = (tokens + parameters["token_embedding"]).clip(min=0)
    mean_token = (available.mT @ tokens)[:, 0] / (available.sum(1) + 1e-3)
    context = _apply_layer(parameters, "token_context", xp.concat([mean_token, summary], axis=1))
    tokens = (_apply_layer(parameters, "token_2", tokens) + context[:, None]).clip(min=0)
    logits = _apply_layer(parameters, "attention", tokens).mT
    scores = xp.exp(logits.clip(-15, 15)) * available.mT
    weights = scores / (scores.sum(2)[..., None] + 1e-12)
    attended = (weights.mean(1)[:, None] @ tokens)[:, 0]
    return weights, xp.concat([mean_token, attended], axis=1)


def _multiply_rows(values: Array, matrix: Array) -> Array:
    """Return `values @ matrix` as one matrix product, which NumPy would otherwise split by batch item."""
    return (values.reshape(-1, values.shape[-1]) @ matrix).reshape(*values.shape[:-1], -1)


def _apply_layer(parameters: Parameters, name: str, values: Array) -> Array:
    return _multiply_rows(values, parameters[f"{name}.weight"]) + parameters[f"{name}.bias"]


def _apply_relu_layer(parameters: Parameters, name: str, values: Array) -> Array:
    return _apply_layer(parameters, name, values).clip(min=0)


def _sum_decayed(values: Array) -> Array:
    """Return the exponentially weighted sums over the CONTEXT steps, one for each decay rate."""
    return _multiply_rows(values, make_constant(_DECAY_WEIGHTS, values))
