"""`glnode pretrain`: make the weights of the default model's backbone."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from glnode.common.errors import InputError, require_extra

app = typer.Typer()


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


@app.command("pretrain")
def run_pretraining(
    out: Annotated[Path, typer.Option(help="The weights file to write, such as backbone.npz.")],
    steps: Annotated[int, typer.Option(min=1, help="Optimizer steps.")] = 12_800,
    batch_size: Annotated[int, typer.Option(min=1, help="Forecasts in one step.")] = 320,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the weights and of the synthetic workloads.")] = 0,
    device: Annotated[Device | None, typer.Option(help="By default, cuda if it is available.")] = None,
) -> None:
    """Pretrain the default model's backbone on synthetic workloads."""
    require_extra("torch", "torch")
    import numpy as np
    import torch

    from glnode.common.files import write_atomically
    from glnode.learning.pretraining.trainer import PretrainingSettings, pretrain_backbone

    if device is Device.CUDA and not torch.cuda.is_available():
        raise InputError("--device is cuda, but torch finds no GPU; pass --device cpu")
    device = device or (Device.CUDA if torch.cuda.is_available() else Device.CPU)

    def print_progress(phase: int, step: int, loss: float) -> None:
        typer.echo(f"phase {phase}, step {step:,}: loss {loss:.4f}", err=True)

    with write_atomically(out) as temporary_path, temporary_path.open("wb") as file:
        parameters = pretrain_backbone(
            PretrainingSettings(steps, batch_size, seed, device.value), print_progress
        )
        np.savez_compressed(file, allow_pickle=False, **parameters)
    typer.echo(f"Wrote {out} ({out.stat().st_size:,} bytes).")
