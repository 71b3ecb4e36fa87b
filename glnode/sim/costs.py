"""Measures the CPU time, memory and energy of each phase of a run."""

import resource
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from glnode.common.errors import InputError, require_extra
from glnode.sim.settings import RunSettings

Phase = Literal["fit", "send", "receive"]
T = TypeVar("T")

_MAXRSS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024
_JOULES_PER_KWH = 3.6e6


class EnergyCounter:
    """The processor's own energy counters (RAPL). They cover the whole package, other programs included.

    Only codecarbon's reader is used: its tracker falls back on an estimate where there is no counter.
    """

    def __init__(self, directory: Path) -> None:
        require_extra("energy", "codecarbon")
        from codecarbon.core.cpu import IntelRAPL
        from codecarbon.core.units import Time

        self._any_duration = Time.from_seconds(1)  # only used for power, which we do not read
        try:
            self._rapl = IntelRAPL(rapl_dir=str(directory))
            readable = bool(self._rapl.get_cpu_details(self._any_duration))
        except (OSError, SystemError):
            readable = False
        if not readable:
            raise InputError(
                f"sim.energy: {directory} has no energy counter that this user can read. It needs Linux on "
                "an Intel or AMD processor, outside a virtual machine, and read access to energy_uj."
            )

    def read_joules(self) -> float:
        """Return the energy used since the last call."""
        readings = self._rapl.get_cpu_details(self._any_duration)
        return _JOULES_PER_KWH * sum(kwh for name, kwh in readings.items() if "Energy" in name)


@dataclass
class PhaseCost:
    calls: int = 0
    cpu_seconds: float = 0.0
    peak_memory_mb: float = 0.0  # the process's high-water mark when the phase last ran
    memory_rise_mb: float = 0.0  # how much of that mark was added while this phase ran
    energy_joules: float | None = None  # None unless the hardware counted it


class CostMeter:
    """Adds up the cost of calls by phase."""

    def __init__(self, energy: EnergyCounter | None = None) -> None:
        self._energy = energy
        self.phases: dict[Phase, PhaseCost] = {
            "fit": PhaseCost(),
            "send": PhaseCost(),
            "receive": PhaseCost(),
        }

    @classmethod
    def from_settings(cls, settings: RunSettings) -> "CostMeter":
        return cls(EnergyCounter(settings.energy_counters) if settings.energy else None)

    def run(self, phase: Phase, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, and add its cost to `phase`."""
        cost = self.phases[phase]
        if self._energy:
            self._energy.read_joules()
        before = resource.getrusage(resource.RUSAGE_SELF)
        try:
            return function(*arguments)
        finally:
            after = resource.getrusage(resource.RUSAGE_SELF)
            cost.cpu_seconds += after.ru_utime - before.ru_utime + after.ru_stime - before.ru_stime
            cost.calls += 1
            cost.peak_memory_mb = after.ru_maxrss / _MAXRSS_PER_MB
            cost.memory_rise_mb += (after.ru_maxrss - before.ru_maxrss) / _MAXRSS_PER_MB
            if self._energy:
                cost.energy_joules = (cost.energy_joules or 0.0) + self._energy.read_joules()

    @property
    def cpu_seconds(self) -> float:
        return sum(cost.cpu_seconds for cost in self.phases.values())

    def to_dict(self) -> dict[str, dict[str, float | None]]:
        """Return the `phases` entry of metrics.json."""
        return {
            phase: {
                "calls": cost.calls,
                "cpu_seconds": cost.cpu_seconds,
                "peak_memory_mb": cost.peak_memory_mb,
                "memory_rise_mb": cost.memory_rise_mb,
                "energy_joules": cost.energy_joules,
            }
            for phase, cost in self.phases.items()
        }
