"""Synthetic loads, and quickly trained models of them, for the learning tests."""

from functools import cache

import numpy as np
import pytest

from glnode.learning.factory import make_forecaster
from glnode.learning.monitor import Monitor
from glnode.learning.settings import PAPER as PAPER_VALUES
from glnode.learning.settings import LearningSettings
from glnode.protocol.learner import Model
from glnode.series.panel import Panel

DEFAULT, PAPER = LearningSettings(), LearningSettings(**PAPER_VALUES)
MONDAY_S = 1_767_571_200  # 5 January 2026, 00:00 UTC
WEEK = 168


def mark_known_miss(reason):
    """Mark an expectation that the shipped weights do not meet. The test fails once they do."""
    return pytest.mark.xfail(reason=reason, strict=True, raises=AssertionError)


def make_panel(*series, step_s=3600, **fields):
    values = np.array(series, float)
    return Panel(tuple(f"s{row}" for row in range(len(values))), MONDAY_S, step_s, values, **fields)


def compute_office_rate(hours):
    """Return busy days, quiet nights, and weekends at half the load."""
    hour = np.arange(hours)
    return (300 - 250 * np.cos(2 * np.pi * hour / 24)) * np.where(hour // 24 % 7 >= 5, 0.5, 1)


def generate_office_load(hours, seed=0):
    return np.random.default_rng(seed).poisson(compute_office_rate(hours)).astype(float)


def train(panel, settings=DEFAULT, updates=10, start=None, seed=0):
    forecaster = make_forecaster(settings, panel.step_s, seed)
    forecaster.set_history(panel)
    model = start or Model(forecaster.initial_weights())
    for _ in range(updates):
        model = forecaster.train(model)
    return forecaster, model


@cache
def train_office_model():
    return train(make_panel(*(generate_office_load(5 * WEEK, seed) for seed in (101, 102))), updates=60)


def compute_served_forecasts(panel, settings=DEFAULT):
    """Return what a single node that has learned from `panel` serves."""
    forecaster, model = train(panel, settings, updates=10 if settings.model == DEFAULT.model else 1)
    assert np.isfinite(model.weights).all()
    return Monitor(forecaster, settings).refresh(model, panel)


def predict_from(panel, origins, horizon=12, weights=None):
    """Return the default model's forecasts of the first series. By default its weights are untrained."""
    forecaster, origins = make_forecaster(DEFAULT, panel.step_s, 0), np.array(origins)
    weights = forecaster.initial_weights() if weights is None else weights
    return forecaster.predict_distribution(weights, panel, np.zeros_like(origins), origins, horizon)
