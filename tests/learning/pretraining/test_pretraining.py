"""The generator and the trainer, at a small size."""

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from glnode.cli.main import app
from glnode.learning.pretraining import trainer
from glnode.learning.pretraining.generator import generate_workloads
from glnode.learning.pretraining.pool import Pool
from glnode.learning.seasonal.backbone import run_backbone
from glnode.learning.seasonal.inference import load_backbone
from glnode.learning.seasonal.inputs import build_inputs
from tests.learning.loads import make_panel, predict_from


@pytest.fixture(scope="module")
def batch():
    torch.manual_seed(0)
    pool = Pool("cpu", 0.004)
    pool.generate_series()
    return pool.sample_batch(256)


def test_generator_gives_loads_gaps_and_idle_steps():
    torch.manual_seed(0)
    values, priors = generate_workloads(128, 96, 14, "cpu")
    observed = values[~values.isnan()]
    assert observed.isfinite().all() and (observed >= 0).all() and priors.isfinite().all()
    assert 0 < values.isnan().float().mean() < 0.05 < (observed == 0).float().mean() < 0.4


def test_torch_and_numpy_give_the_same_forecast(batch):
    parameters = {name: torch.from_numpy(array) for name, array in load_backbone().items()}
    inputs = build_inputs(batch)
    roots = inputs.anchor[:, None, None] + inputs.unit[:, None, None] * run_backbone(parameters, inputs).knots
    indices = torch.nonzero(
        (batch.day_steps == 24) & (batch.history_steps == batch.column) & (batch.offset == 0)
    )
    assert len(indices) > 10
    for [index] in indices.tolist():
        if batch.prior_weight[index] == 0 and inputs.observed_count[index] >= 6:
            values = batch.values[batch.origin[index] - batch.column[index] : batch.origin[index]].numpy()
            forecast = predict_from(
                make_panel(values.astype(float) * np.pi), [len(values)]
            )  # so none is rounded
            tolerance = 0.02 * float(inputs.unit[index]) + 1e-4
            np.testing.assert_allclose(
                np.sqrt(forecast.knots[0] / np.pi), roots[index].clamp(min=0), 1e-3, tolerance
            )


def test_shipped_weights_have_a_much_lower_loss_than_initial_ones(batch):
    shipped = {name: torch.from_numpy(array) for name, array in load_backbone().items()}
    assert trainer.compute_loss(shipped, batch) < 0.5 * trainer.compute_loss(
        trainer.initialize_parameters("cpu"), batch
    )


@pytest.mark.slow
def test_command_writes_weights_that_depend_only_on_the_seed(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_CPU_POOL_FRACTION", 0.001)
    results = []
    for run, seed in enumerate((0, 0, 1)):
        path = tmp_path / f"{run}.npz"
        options = [
            "--out",
            str(path),
            "--steps",
            "3",
            "--batch-size",
            "16",
            "--seed",
            str(seed),
            "--device",
            "cpu",
        ]
        assert CliRunner().invoke(app, ["pretrain", *options]).exit_code == 0
        with np.load(path) as arrays:
            assert {name: each.shape for name, each in arrays.items()} == {
                name: each.shape for name, each in load_backbone().items()
            }
            results.append(arrays["output.weight"])
    assert (
        results[0].any()
        and np.array_equal(results[0], results[1])
        and not np.array_equal(results[0], results[2])
    )
