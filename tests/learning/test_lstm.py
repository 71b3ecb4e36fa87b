"""The paper's model, compared with torch's own LSTM and with section V-B."""

import numpy as np
import pytest
import torch
from torch import nn

from glnode.learning.factory import make_forecaster
from glnode.learning.flat import Adam
from glnode.learning.lstm_network import DENSE, LAYOUT, UNITS, LstmNetwork, generate_keras_weights
from tests.learning.loads import PAPER, compute_served_forecasts, generate_office_load, make_panel, train


def compute_reference(flat, windows, dropout_mask):
    p, tensors = LAYOUT.split_views(flat), {}
    for layer, matrix in enumerate((p["lstm1"], p["lstm2"])):
        tensors[f"weight_ih_l{layer}"] = matrix[:, : -UNITS - 1]
        tensors[f"bias_ih_l{layer}"] = matrix[:, -UNITS - 1]
        tensors[f"weight_hh_l{layer}"] = matrix[:, -UNITS:]
        tensors[f"bias_hh_l{layer}"] = torch.zeros(4 * UNITS)
    encoded = torch.func.functional_call(nn.LSTM(1, UNITS, 2), tensors, windows[..., None])[0][-1]
    hidden = nn.functional.linear(
        encoded * dropout_mask[:UNITS].T, p["dense"][:, :-1], p["dense"][:, -1]
    ).relu()
    return nn.functional.linear(hidden * dropout_mask[UNITS:].T, p["output"][:, :-1], p["output"][:, -1])[
        :, 0
    ]


@pytest.mark.parametrize("output_relu", [False, True])
def test_both_passes_match_nn_lstm_and_autograd_also_when_buffers_are_reused(output_relu):
    torch.manual_seed(0)
    flat = (generate_keras_weights(0) + 0.05 * torch.randn(LAYOUT.size)).requires_grad_()
    network = LstmNetwork(flat.detach(), batch=9)
    for _ in range(2):
        windows, targets = 3 * torch.rand(4, 9), torch.rand(9)
        dropout_mask = (torch.rand(UNITS + DENSE, 9) > 0.2) / 0.8
        expected = compute_reference(flat, windows, dropout_mask)
        assert expected.min() < 0 < expected.max()
        loss = nn.functional.mse_loss(expected.relu() if output_relu else expected, targets)
        [gradient] = torch.autograd.grad(loss, flat)
        windows, targets, dropout_mask = windows.numpy(), targets.numpy(), dropout_mask.numpy()
        torch.testing.assert_close(network.forward(windows, dropout_mask), expected.detach().numpy())
        torch.testing.assert_close(
            network.compute_gradient(windows, targets, dropout_mask, output_relu), gradient
        )


def test_adam_matches_torchs():
    torch.manual_seed(0)
    weights, adam = torch.randn(50), Adam(50)
    expected = weights.clone().requires_grad_()
    optimizer = torch.optim.Adam([expected], 0.01, eps=1e-7)
    for _ in range(20):
        expected.grad = torch.randn(50)
        adam.step(weights, expected.grad, 0.01)
        optimizer.step()
    torch.testing.assert_close(weights, expected.detach())


@pytest.mark.parametrize("shared_init", [False, True])
def test_initial_weights_are_equal_between_nodes_only_if_shared(shared_init):
    settings = PAPER.model_copy(update={"shared_init": shared_init})
    first, second = (make_forecaster(settings, 3600, seed) for seed in (1, 2))
    assert np.array_equal(first.initial_weights(), second.initial_weights()) == shared_init
    assert first.signature == second.signature == "lstm-1/init0/3600s"


def test_it_starts_as_keras_would():
    p = LAYOUT.split_views(generate_keras_weights(0))
    assert LAYOUT.size == 32_265
    recurrent = p["lstm2"][:, -UNITS:]
    torch.testing.assert_close(recurrent.T @ recurrent, torch.eye(UNITS))
    assert p["lstm2"][:, UNITS].tolist() == [0] * 50 + [1] * 50 + [0] * 100
    assert p["dense"].abs().max() == pytest.approx((6 / (50 + 32)) ** 0.5, rel=0.01)


def test_an_update_is_one_epoch_over_nine_tenths_of_the_windows_without_gaps():
    values = generate_office_load(109)
    values[50] = np.nan  # spoils five of the 105 windows
    assert train(make_panel(values), PAPER, updates=1)[1].age == 90


def test_score_is_the_squared_error_on_the_latest_tenth():
    panel = make_panel(generate_office_load(104))
    forecaster, model = train(panel, PAPER, updates=1)
    forecasts = forecaster.predict_distribution(
        model.weights, panel, np.zeros(10, int), np.arange(94, 104), 1
    ).mean[:, 0]
    assert forecaster.score(model.weights) == pytest.approx(np.mean((forecasts - panel.values[0, 94:]) ** 2))


def test_it_learns_a_small_wave():
    wave = 2 + np.sin(np.arange(700) / 2)
    forecaster, model = train(make_panel(wave), PAPER, updates=25)
    assert forecaster.score(model.weights) < 0.3 * wave.var()


@pytest.mark.parametrize(("adam_steps", "fresh"), [(0, True), (2, True), (3, False), (None, False)])
def test_adam_is_fresh_at_an_update_once_it_has_taken_its_steps(adam_steps, fresh):
    learning = PAPER.model_copy(
        update={"adam_steps": adam_steps, "epochs": 2, "batch_size": 1000, "output_relu": False}
    )
    always_fresh = learning.model_copy(update={"adam_steps": 0})
    first, second = (
        train(make_panel(generate_office_load(99)), each, updates=2)[1] for each in (learning, always_fresh)
    )
    assert np.array_equal(first.weights, second.weights) == fresh


def test_it_serves_one_step_and_no_quantiles():
    forecasts = compute_served_forecasts(make_panel(generate_office_load(100)), PAPER).distribution
    assert forecasts.mean.shape == (1, 1)
    assert forecasts.mean[0, 0] >= 0
    assert np.isnan(forecasts.knots).all()


def test_values_too_large_to_square_are_left_to_the_fallback():
    panel = make_panel(np.full(50, 1e20))
    forecaster = make_forecaster(PAPER, 3600, 0)
    forecaster.set_history(panel)
    assert np.isnan(forecaster.score(forecaster.initial_weights()))
    assert compute_served_forecasts(panel, PAPER).distribution.mean[0, 0] == pytest.approx(1e20)
