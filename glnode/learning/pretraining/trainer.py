"""Train the backbone on synthetic workloads, on a CPU or a GPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from glnode.learning.distribution import KNOT_LEVELS
from glnode.learning.pretraining.muon import Muon
from glnode.learning.pretraining.pool import GENERAL_LAYOUT, REFINEMENT_LAYOUT, Batch, Layout, Pool
from glnode.learning.seasonal.arrays import make_constant
from glnode.learning.seasonal.backbone import EMBEDDING_SHAPES, LAYER_SHAPES, run_backbone
from glnode.learning.seasonal.inputs import BLOCK, build_inputs

# Tail quantiles have small pinball losses, and the replica policy depends on them.
_LEVEL_WEIGHTS = tuple(
    1.0 if 0.1 <= level <= 0.9 else (0.1 / min(level, 1 - level)) ** 0.3 for level in KNOT_LEVELS
)
_LEAD_WEIGHTS = tuple(1 + 1.5 * 0.5**lead for lead in range(BLOCK))
_CPU_POOL_FRACTION = 1 / 40
_WARM_UP_STEPS = 200
_ADAM_LAYERS = ("attention", "output")

StoredParameters = dict[str, NDArray[np.float16]]
# Takes the number of the phase, its step count so far, and the recent mean loss.
OnProgress = Callable[[int, int, float], object]


@dataclass(frozen=True)
class PretrainingSettings:
    step_count: int
    batch_size: int
    seed: int
    device: str


@dataclass(frozen=True)
class Phase:
    step_fraction: float
    learning_rate: float
    layout: Layout
    steps_per_pool: int
    with_rare_cases: bool


PHASES = (Phase(0.75, 0.003, GENERAL_LAYOUT, 300, False), Phase(0.25, 0.0015, REFINEMENT_LAYOUT, 100, True))


def pretrain_backbone(settings: PretrainingSettings, on_progress: OnProgress) -> StoredParameters:
    """Return the parameters after all PHASES."""
    stored = None
    for phase_index in range(len(PHASES)):
        stored = train_phase(settings, phase_index, stored, on_progress)
    assert stored is not None
    return stored


def train_phase(
    settings: PretrainingSettings, phase_index: int, stored: StoredParameters | None, on_progress: OnProgress
) -> StoredParameters:
    """Return the parameters after one phase, which starts from `stored` or else from random values."""
    phase = PHASES[phase_index]
    step_count = math.ceil(phase.step_fraction * settings.step_count)
    torch.manual_seed(len(PHASES) * settings.seed + phase_index)
    torch.set_float32_matmul_precision("high" if settings.device == "cuda" else "highest")
    if stored is None:
        parameters = initialize_parameters(settings.device)
    else:
        parameters = {
            name: torch.tensor(each, device=settings.device).float().requires_grad_()
            for name, each in stored.items()
        }
    optimizers = _create_optimizers(parameters, phase.learning_rate)

    def get_rate_factor(step: int) -> float:
        return min((step + 1) / _WARM_UP_STEPS, 1 - step / step_count)

    schedules = [torch.optim.lr_scheduler.LambdaLR(optimizer, get_rate_factor) for optimizer in optimizers]
    pool = Pool(settings.device, 1 if settings.device == "cuda" else _CPU_POOL_FRACTION, phase.layout)
    pool.generate_series(phase.with_rare_cases)
    loss_sum = torch.zeros((), device=settings.device)

    def compute_gradients() -> None:
        for parameter in parameters.values():
            parameter.grad = None
        loss = compute_loss(parameters, pool.sample_batch(settings.batch_size))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0)
        loss_sum.add_(loss.detach())

    run_step = _capture_cuda_graph(compute_gradients) if settings.device == "cuda" else compute_gradients
    loss_sum.zero_()
    for step in range(1, step_count + 1):
        run_step()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        if step % phase.steps_per_pool == 0:
            on_progress(phase_index + 1, step, loss_sum.item() / phase.steps_per_pool)
            loss_sum.zero_()
            pool.generate_series(phase.with_rare_cases)
    return {name: each.detach().half().cpu().numpy() for name, each in parameters.items()}


def _create_optimizers(parameters: dict[str, Tensor], rate: float) -> list[torch.optim.Optimizer]:
    remaining = dict(parameters)
    matrices = [remaining.pop(f"{name}.weight") for name in LAYER_SHAPES if name not in _ADAM_LAYERS]
    adam = torch.optim.AdamW(remaining.values(), rate / 2, betas=(0.9, 0.98), weight_decay=0, fused=True)
    return [Muon(matrices, rate, weight_decay=0.03), adam]


def initialize_parameters(device: str) -> dict[str, Tensor]:
    parameters = {name: 0.1 * torch.randn(shape) for name, shape in EMBEDDING_SHAPES.items()}
    for name, (input_count, output_count) in LAYER_SHAPES.items():
        gain = 0 if name == "output" else 0.7
        parameters[f"{name}.weight"] = gain * torch.randn(input_count, output_count) / input_count**0.5
        parameters[f"{name}.bias"] = torch.zeros(output_count)
    return {name: each.to(device).requires_grad_() for name, each in parameters.items()}


def compute_loss(parameters: dict[str, Tensor], batch: Batch) -> Tensor:
    """Return the pinball loss of the roots. No weight depends on a target, so the optimum is calibrated."""
    inputs = build_inputs(batch)
    knots = run_backbone(parameters, inputs).knots
    targets = batch.read_targets()
    unit = inputs.unit[:, None].clamp(min=1e-9)
    errors = ((targets.nan_to_num().sqrt() - inputs.anchor[:, None]) / unit).clamp(-1000, 1000)[
        ..., None
    ] - knots
    # A negative root is served as 0, which is exact for an idle step.
    errors = torch.where((targets[..., None] == 0) & (errors > 0), 0.01 * errors, errors)
    levels = make_constant(KNOT_LEVELS, errors)
    losses = (
        torch.maximum(levels * errors, (levels - 1) * errors) * make_constant(_LEVEL_WEIGHTS, errors)
    ).mean(2)
    relative_unit = (unit / batch.series_scale[:, None].clamp(min=1e-9)).clamp(0.02, 2)
    weights = (
        relative_unit * ~targets.isnan() * (inputs.unit[:, None] > 0) * make_constant(_LEAD_WEIGHTS, errors)
    )
    return (losses * weights).mean()


def _capture_cuda_graph(function: Callable[[], None]) -> Callable[[], None]:
    """Return a replay of `function`, whose many small kernels would otherwise wait for the interpreter."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph.replay
