"""Synthetic workloads: seasonal demand, drift, regimes, bursts, timers, outages and measurement effects.

Every tensor is (series, steps) or broadcasts to it. Step 0 is Monday 00:00.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from glnode.learning.pretraining.sampler import FLEET_SIZE, Sampler
from glnode.learning.seasonal.inputs import SHAPE_COUNT

_DAY_SLOTS = 288
_TIMER_MINUTES = (
    2,
    2,
    3,
    4,
    5,
    5,
    5,
    6,
    10,
    10,
    15,
    15,
    20,
    30,
    30,
    45,
    60,
    60,
    60,
    60,
    60,
    60,
    90,
    120,
    120,
)
_TIMER_MINUTES += (180, 240, 360, 480, 720, 1440, 1440, 1440, 1440, 2880, 4320, 10080, 10080)  # type: ignore[assignment]


def generate_workloads(
    series_count: int, day_steps: int, day_count: int, device: str, with_rare_cases: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the series, with NaN for gaps, and their fleets' priors, (series, SHAPE_COUNT, week steps)."""
    site = Sampler(series_count, day_steps, day_count, device)
    fleet = Sampler(series_count, day_steps, day_count, device, shared=True)
    is_regular = fleet.draw_bernoulli(0.7 if day_steps <= 24 else 0.35)  # many independent users
    is_irregular = 1 - is_regular

    season = _draw_seasonality(site, fleet, is_regular)
    drift = _draw_drift(site) * torch.where(
        is_regular > 0, site.draw_uniform(0.3, 1), site.draw_log_uniform(0.5, 3)
    )
    rate = _normalize_mean(season * (drift + is_irregular * _draw_regimes(site)).clamp(-8, 6).exp())
    rate = rate * torch.where(is_irregular * site.draw_bernoulli(0.15) > 0, _draw_switch(site), 1.0)
    has_incidents = 1 - is_regular * site.draw_bernoulli(0.4)
    rate = rate * (1 + site.draw_bernoulli(0.4 * has_incidents) * _draw_events(site) * (1 - 0.7 * is_regular))
    rate = rate * (-site.draw_bernoulli(0.2 * has_incidents) * _draw_events(site)).exp()

    # Beside a small or no base load, timers and bursts are the series itself.
    base = torch.where(is_irregular * site.draw_bernoulli(0.25) > 0, site.draw_optional(0.4, 0.003, 0.3), 1.0)
    timers = site.draw_optional(0.25, 0.02, 3) * _draw_timer(fleet) * fleet.draw_bernoulli(0.6)
    for probability in (0.25, 0.12, 0.08):
        is_present = site.draw_bernoulli(probability * (1 + (base < 1)) * (1 - 0.5 * is_regular))
        timers = timers + is_present * site.draw_log_uniform(0.03, 8) * _draw_timer(site)
    timers = timers + fleet.draw_optional(0.2, 0.02, 1) * _draw_hourly_pattern(site, fleet)
    timers = timers * torch.where(site.draw_bernoulli(0.25) > 0, rate, 1.0)
    timers = timers * torch.where(site.draw_bernoulli(0.12) > 0, _draw_switch(site), 1.0)
    bursts = site.draw_bernoulli(0.2 * has_incidents + 0.3 * (base < 1)) * _draw_spikes(site)
    bursts = bursts + site.draw_bernoulli(0.3 * is_irregular) * _draw_events(site)
    rate = (base * rate + bursts) * _draw_noise_factor(site) + timers

    floor = site.draw_optional(0.25, 0.05, 10)
    ceiling = rate.mean(1, keepdim=True) * site.draw_log_uniform(0.7, 3)
    rate = (
        torch.where(is_irregular * site.draw_bernoulli(0.08) > 0, torch.minimum(rate, ceiling), rate)
        + floor * base
    )
    values = _measure_rate(site, rate * ~_draw_outages(site, 0.2), is_regular)
    values = torch.where(is_irregular * site.draw_bernoulli(0.14) > 0, _draw_scheduled_counts(site), values)
    values = torch.where(site.draw_bernoulli(0.05) > 0, _draw_isolated_load(site), values)
    if with_rare_cases:
        values = torch.where(site.draw_bernoulli(0.05) > 0, _draw_isolated_load(site), values)
        values = torch.where(site.draw_bernoulli(0.14) > 0, _draw_disrupted_load(site, season), values)
    prior = _estimate_priors(site, values)
    is_gap = _draw_outages(site, 0.15) | (
        site.draw_bernoulli(site.draw_optional(0.06, 0.002, 0.4), site.length) > 0
    )
    return values.masked_fill(is_gap, math.nan), prior


def _normalize_mean(values: Tensor) -> Tensor:
    return values / values.mean(1, keepdim=True).clamp(min=1e-9)


def _draw_fourier_day(sampler: Sampler, roughness: Tensor) -> Tensor:
    """Return a smooth daily shape with mean 0 and variance 1, (series, _DAY_SLOTS)."""
    harmonics = torch.arange(1, 49, device=sampler.device)
    coefficients = torch.complex(sampler.draw_normal(48), sampler.draw_normal(48)) * harmonics**-roughness
    shape = torch.fft.irfft(functional.pad(coefficients, (1, 0)), _DAY_SLOTS)
    return shape / shape.std(1, keepdim=True)


def _draw_human_day(sampler: Sampler, wake_hour: Tensor, night_level: Tensor) -> Tensor:
    """Return the log of a daytime plateau with peaks, over a quiet night, (series, _DAY_SLOTS)."""
    hours = torch.arange(_DAY_SLOTS, device=sampler.device) * (24 / _DAY_SLOTS)
    rise = ((hours - wake_hour) / sampler.draw_log_uniform(0.2, 1.3)).sigmoid()
    fall = ((wake_hour + sampler.draw_uniform(8, 17) - hours) / sampler.draw_log_uniform(0.3, 2)).sigmoid()
    shape = rise * fall * sampler.draw_uniform(0.2, 1)
    for earliest, latest in ((0, 3), (3, 8), (8, 12), (11, 18)):
        distance = (hours - wake_hour - sampler.draw_uniform(earliest, latest) + 12) % 24 - 12
        peak = (-0.5 * (distance / sampler.draw_log_uniform(0.5, 3)) ** 2).exp()
        shape = shape + sampler.draw_bernoulli(0.7) * sampler.draw_uniform(0, 0.9) * peak
    return (shape + night_level).log()


def _draw_week(sampler: Sampler, is_human: Tensor, wake_hour: Tensor, night_level: Tensor) -> Tensor:
    """Return a log weekly shape, (series, 7, _DAY_SLOTS), whose last two days are the weekend."""
    roughness, amplitude = sampler.draw_uniform(1.1, 2.8), sampler.draw_log_uniform(0.1, 1.2)

    def draw_day(delay_hours: Tensor | float) -> Tensor:
        human = _draw_human_day(sampler, wake_hour + delay_hours, night_level)
        shape = torch.where(is_human > 0, human, amplitude * _draw_fourier_day(sampler, roughness))
        return shape - shape.exp().mean(1, keepdim=True).log()

    workday, other_day = draw_day(0), draw_day(sampler.draw_uniform(0, 3))
    weekend_effect = sampler.draw_uniform() * (other_day - workday) + 0.4 * sampler.draw_normal() - 0.3
    weekend_effect = weekend_effect - sampler.draw_optional(0.15, 0.3, 1) * (
        workday - workday.amin(1, keepdim=True)
    )
    weekend_effect = weekend_effect * sampler.draw_bernoulli(0.85) * sampler.draw_uniform(0.2, 1.2)
    variation = sampler.draw_log_uniform(0.01, 0.2)
    evening = torch.linspace(-12, 6, _DAY_SLOTS, device=sampler.device).sigmoid() * sampler.draw_optional(
        0.3, 0.1, 1.2
    )
    days = [
        workday
        + (day >= 5) * weekend_effect * sampler.draw_uniform(0.7, 1.2)
        + (0, 0, 0.1, 0.3, 1, 1, 0)[day] * evening
        + variation * (_draw_fourier_day(sampler, roughness) + sampler.draw_normal())
        for day in range(7)
    ]
    return torch.stack(days, 1)


def _draw_seasonality(site: Sampler, fleet: Sampler, is_regular: Tensor) -> Tensor:
    """Return the seasonal factor, which is similar within a fleet and varies from day to day."""
    is_human, night_level = fleet.draw_bernoulli(0.45 + 0.3 * is_regular), fleet.draw_log_uniform(0.01, 1.5)
    wake_hour, similarity = fleet.draw_uniform(2, 4), fleet.draw_uniform(0.1, 1) ** 0.7
    similarity = (similarity + 0.15 * site.draw_normal()).clamp(0, 1)[..., None]
    local = _draw_week(
        site, is_human, wake_hour + 0.5 * site.draw_normal(), night_level * (0.5 * site.draw_normal()).exp()
    )
    week = similarity * _draw_week(fleet, is_human, wake_hour, night_level) + (1 - similarity) * local
    week = week * (0.2 * site.draw_normal()).exp()[..., None]

    day_count = site.day_count + 3
    first_weekday = (fleet.draw_bernoulli(0.25) * fleet.draw_uniform(0, 7)).long()
    weekdays = (torch.arange(day_count, device=site.device) + first_weekday - 1) % 7
    is_holiday = fleet.draw_bernoulli(fleet.draw_uniform(0, 0.05), day_count) > 0
    is_skipped = site.draw_bernoulli((1 - is_regular) * site.draw_optional(0.2, 0.05, 0.5), day_count) > 0
    day_start = torch.where(fleet.draw_bernoulli(0.6) > 0, 0.16, fleet.draw_uniform(-0.2, 0.6))
    warp = site.draw_optional(0.6, 0.002, 0.025) * site.draw_autoregressive(
        site.day_steps * site.draw_uniform(0.1, 0.6), 1
    )
    position = ((site.time + 0.5) / site.day_steps + 1 - day_start + warp).clamp(0, day_count - 1.01)

    days = week.gather(1, torch.where(is_holiday, 6, weekdays)[..., None].expand(-1, -1, _DAY_SLOTS))
    trough = week.amin((1, 2), keepdim=True)
    gain = (site.draw_optional(0.7, 0.02, 0.4) * (1 - 0.6 * is_regular) * site.draw_normal(day_count)).exp()
    days = (trough.exp() + (days.exp() - trough.exp()) * (gain * ~is_skipped)[..., None]).flatten(1)
    width = max(_DAY_SLOTS // site.day_steps, 3) | 1  # a step averages the shape over its duration
    days = functional.avg_pool1d(days[:, None], width, 1, width // 2, count_include_pad=False)[:, 0]
    slots = position * _DAY_SLOTS
    season = torch.lerp(days.gather(1, slots.long()), days.gather(1, slots.long() + 1), slots.frac())
    is_seasonal = site.draw_bernoulli(0.75 + 0.25 * is_regular)
    return season ** (
        is_seasonal * torch.where(fleet.draw_bernoulli(0.25) > 0, fleet.draw_log_uniform(0.05, 1), 1.0)
    )


def _draw_drift(site: Sampler) -> Tensor:
    """Return log variation at time scales from steps to weeks."""
    day, scale = site.day_steps, site.draw_log_uniform(0.025, 0.25)
    exponent = site.draw_uniform(0.35, 1.1)
    kernel = (site.time + 1.0) ** (exponent - 1.25) * (
        -site.time / (day * site.draw_log_uniform(0.2, 10))
    ).exp()
    power_law = site.convolve_causal(site.draw_innovations(), kernel / kernel.norm(dim=1, keepdim=True))
    total = site.draw_optional(0.6, 0.3, 2) * power_law
    total = total + site.draw_optional(0.6, 0.15, 1.5) * site.draw_autoregressive(
        site.draw_log_uniform(0.7, 12)
    )
    total = total + site.draw_optional(0.7, 0.2, 2) * site.draw_autoregressive(
        day * site.draw_log_uniform(0.02, 0.6) + 1, 0.5
    )
    total = total + site.draw_optional(0.7, 0.2, 2) * site.draw_autoregressive(
        day * site.draw_log_uniform(1, 20)
    )
    volatility = site.draw_optional(0.4, 0.15, 0.6) * site.draw_autoregressive(
        site.draw_log_uniform(10, 500)
    ).clamp(-3, 3)
    trend = site.draw_optional(0.2, 0.002, 0.03) * site.draw_normal() * (site.time / day - site.day_count / 2)
    jumps = site.draw_bernoulli(site.draw_log_uniform(0.02, 0.5) / day, site.length) * site.draw_normal(
        site.length
    )
    shifts = (site.draw_optional(0.25, 0.05, 0.6) * jumps).cumsum(1)
    return scale * total * volatility.exp() + trend.clamp(-1.5, 1.5) + shifts - shifts.mean(1, keepdim=True)


def _draw_regimes(site: Sampler) -> Tensor:
    """Return a log level that holds for random durations, and often returns to 0."""
    levels = site.draw_normal(256) * site.draw_bernoulli(site.draw_uniform(0.3, 1), 256)
    segments = site.draw_segments(site.draw_log_uniform(5, 600), levels) * site.draw_optional(0.35, 0.08, 1.2)
    kernel = (-site.time / site.draw_log_uniform(0.1, 4)).exp()
    return site.convolve_causal(segments, kernel / kernel.sum(1, keepdim=True))


def _draw_switch(site: Sampler) -> Tensor:
    """Return 1 while a service is in use, and 0 while it is idle."""
    states = site.draw_bernoulli(site.draw_uniform(0.15, 0.9), 256)
    return site.draw_segments(site.draw_log_uniform(4, 4 * site.day_steps + 8), states)


def _draw_events(site: Sampler) -> Tensor:
    """Return surges with a rise and a decay. In some series they prefer certain times of day."""
    day = site.day_steps
    preference = (
        site.draw_optional(0.5, 1, 30)
        * (2 * math.pi * (site.time / day + site.draw_uniform()) * site.draw_choice((1, 1, 2, 3))).cos()
    ).exp()
    duration = site.draw_log_uniform(1, max(day / 8, 6))
    probability = (site.draw_log_uniform(0.08, 6) / day).minimum(0.3 / duration) * _normalize_mean(preference)
    total = torch.zeros(site.series_count, site.length, device=site.device)
    for _ in range(2):
        sizes = (site.draw_uniform(0.2, 0.9) * site.draw_normal(site.length)).exp()
        impulses = site.draw_bernoulli(probability / 2, site.length) * sizes
        ages = (site.time + 1) / (duration * (0.5 * site.draw_normal()).exp())
        rise = 1 - (-((ages / site.draw_log_uniform(0.03, 1.5)) ** site.draw_uniform(1, 3))).exp()
        kernel = rise * (-(ages ** site.draw_choice((1, 1, 1.5, 2, 4, 12)))).exp()
        total = total + site.convolve_causal(impulses, kernel / kernel.amax(1, keepdim=True).clamp(min=1e-9))
    return functional.threshold(total, 3e-3, 0) * site.draw_log_uniform(0.1, 6)


def _draw_spikes(site: Sampler) -> Tensor:
    """Return bursts of one step, independent or in clusters."""
    clustering = (
        (site.draw_optional(0.5, 0.5, 2.5) * site.draw_autoregressive(site.draw_log_uniform(2, 200)))
        .clamp(max=6)
        .exp()
    )
    occurs = site.draw_bernoulli(
        site.draw_log_uniform(0.0005, 0.5) * _normalize_mean(clustering), site.length
    )
    sizes = (site.draw_log_uniform(0.03, 1.2) * site.draw_normal(site.length)).exp() * site.draw_log_uniform(
        0.1, 8
    )
    outliers = site.draw_bernoulli(site.draw_optional(0.15, 1e-4, 1e-3), site.length) * site.draw_log_uniform(
        10, 1000
    )
    return occurs * sizes + outliers


def _count_firings(sampler: Sampler, minutes: tuple[float, ...]) -> Tensor:
    """Return the firings of a periodic timer in each step. Jitter moves some across a step boundary."""
    period = sampler.draw_choice(minutes).double() * sampler.day_steps / 1440
    period = torch.where(
        sampler.draw_bernoulli(0.15) > 0, sampler.draw_log_uniform(1.5, 400).double(), period
    )
    jitter = sampler.draw_optional(0.3, 0.01, 0.5) * period.clamp(max=2).float()
    is_on_boundary = sampler.draw_bernoulli(0.4) * (jitter > 0)
    phase = sampler.draw_uniform() * period
    phase = torch.where(is_on_boundary > 0, phase.round() + jitter * sampler.draw_uniform(-2.5, 2.5), phase)
    boundaries = torch.arange(sampler.length + 1, device=sampler.device) + jitter * sampler.draw_normal(
        sampler.length + 1
    )
    return ((boundaries + phase) / period).floor().cummax(1).values.diff(dim=1).float()


def _draw_timer(sampler: Sampler) -> Tensor:
    """Return the load of a scheduled job, with a peak of about 1."""
    firings = _count_firings(sampler, _TIMER_MINUTES)
    firings = firings / firings.amax(1, keepdim=True).clamp(min=1)
    firings = firings * (1 - sampler.draw_bernoulli(sampler.draw_optional(0.2, 0.01, 0.3), sampler.length))
    is_weekend = (sampler.time // sampler.day_steps) % 7 >= 5
    firings = firings * (1 - sampler.draw_bernoulli(0.08) * is_weekend)
    variation = sampler.draw_optional(0.7, 0.02, 0.4) * sampler.draw_normal(sampler.length)
    variation = variation + sampler.draw_optional(0.3, 0.05, 0.5) * sampler.draw_autoregressive(
        sampler.draw_log_uniform(20, 2000)
    )
    ages = sampler.time / torch.where(sampler.draw_bernoulli(0.5) > 0, 0.05, sampler.draw_log_uniform(0.3, 6))
    load = sampler.convolve_causal(
        firings * variation.clamp(max=3).exp(), (-(ages ** sampler.draw_choice((1, 2, 8)))).exp()
    )
    return functional.threshold(load, 3e-3, 0)


def _draw_hourly_pattern(site: Sampler, fleet: Sampler) -> Tensor:
    """Return the sum of many cron jobs, whose periods divide an hour."""
    minutes = torch.arange(60, device=site.device)
    pattern = site.draw_uniform(0, 0.3) * site.draw_uniform(width=60) ** 3
    for period in (2, 5, 10, 15, 30, 60):
        weight = fleet.draw_uniform() * (0.5 * site.draw_normal()).exp()
        pattern = pattern + weight * (minutes % period == (3 * site.draw_uniform() ** 4).long() % period)
    totals = functional.pad(pattern.repeat(1, 24).cumsum(1), (1, 0))
    edges = torch.arange(site.day_steps + 1, device=site.device) * 1440 // site.day_steps
    return _normalize_mean(totals[:, edges].diff(dim=1)).repeat(1, site.day_count)


def _draw_noise_factor(site: Sampler) -> Tensor:
    """Return multiplicative noise, which in some series is correlated with the previous step's."""
    noise = site.draw_innovations()
    noise = noise + site.draw_bernoulli(0.3) * site.draw_uniform(-0.5, 0.9) * noise.roll(1, 1)
    volatility = site.draw_optional(0.4, 0.15, 0.7) * site.draw_autoregressive(
        site.draw_log_uniform(5, 500)
    ).clamp(-3, 3)
    return (site.draw_optional(0.85, 0.006, 0.3) * noise * volatility.exp()).clamp(-4, 3).exp()


def _draw_outages(site: Sampler, probability: float) -> Tensor:
    starts = site.draw_bernoulli(site.draw_optional(probability, 0.03, 0.4) / site.day_steps, site.length)
    last_start = torch.where(starts > 0, site.time, -(10**7)).cummax(1).values
    durations = site.draw_log_uniform(1, site.day_steps / 2 + 2, 64).gather(1, last_start % 64)
    return site.time - last_start < durations


def _measure_rate(site: Sampler, rate: Tensor, is_regular: Tensor) -> Tensor:
    """Return Poisson counts, rounded values or a gauge with additive noise."""
    volume = torch.where(is_regular > 0, site.draw_log_uniform(15, 1e5), site.draw_log_uniform(0.3, 1e5))
    counts = torch.poisson((rate * volume).clamp(max=1e9))
    noise = site.draw_optional(0.5, 0.002, 0.08) * site.draw_normal(site.length) * (rate > 0)
    gauge = (rate + noise).clamp(min=0) * volume
    gauge = torch.where(site.draw_bernoulli(0.4) > 0, gauge.round(), gauge)
    return torch.where(site.draw_bernoulli(0.4 + 0.4 * is_regular) > 0, counts, gauge)


def _draw_scheduled_counts(site: Sampler) -> Tensor:
    """Return small integer counts of a function that timers invoke, with a few other requests."""
    counts = _count_firings(site, (0.25, 0.5, 1, 1, 1, 5, 5, 5, *_TIMER_MINUTES)) * site.draw_choice(
        (1, 1, 1, 2, 3, 6)
    )
    counts = counts + site.draw_bernoulli(0.3) * _count_firings(site, (1, 1, *_TIMER_MINUTES))
    missed = site.draw_bernoulli(site.draw_optional(0.4, 0.002, 0.1), site.length)
    counts = (counts - missed * (counts * site.draw_uniform(width=site.length) ** 3).ceil()).clamp(min=0)
    counts = counts + torch.poisson(
        site.draw_optional(0.35, 0.005, 3) * (3 * _draw_drift(site)).clamp(max=3).exp()
    )
    return counts * torch.where(site.draw_bernoulli(0.2) > 0, _draw_switch(site), 1.0)


def _draw_isolated_load(site: Sampler) -> Tensor:
    """Return an idle or steady service with an infrequent job, or with independent bursts."""
    job = _count_firings(site, (180, 360, 720, 1440, 1440, 1440, 2880, 4320, 10080, 10080, 10080)).clamp(
        max=1
    )
    bursts = site.draw_bernoulli(site.draw_log_uniform(0.003, 0.6), site.length)
    sizes = (site.draw_optional(0.8, 0.02, 0.5) * site.draw_normal(site.length)).exp()
    load = torch.where(site.draw_bernoulli(0.6) > 0, job, bursts) * sizes
    return load + site.draw_optional(0.3, 0.005, 0.5) * _draw_noise_factor(site)


def _draw_disrupted_load(site: Sampler, season: Tensor) -> Tensor:
    """Return a predictable load with one-off incidents, lasting changes of level, or a linear ramp."""
    rate = _normalize_mean(season) * (site.draw_optional(0.6, 0.05, 0.6) * _draw_drift(site)).exp()
    jumps = site.draw_bernoulli(site.draw_optional(0.3, 0.03, 0.15) / site.day_steps, site.length)
    rate = rate * (0.6 * jumps * site.draw_normal(site.length)).cumsum(1).clamp(-4, 4).exp()
    progress = site.time / site.length
    ramp = torch.where(
        site.draw_bernoulli(0.6) > 0, 1 - progress * site.draw_uniform(0.9, 1.6), progress + 0.05
    )
    rate = torch.where(
        site.draw_bernoulli(0.15) > 0, rate ** site.draw_bernoulli(0.5) * ramp.clamp(min=0), rate
    )
    noise_scale = site.draw_log_uniform(0.003, 0.15) * rate ** site.draw_choice((0, 0.5, 1)) * (rate > 0)
    rate = (rate + noise_scale * site.draw_normal(site.length)).clamp(min=0)
    rate = torch.where(_draw_outages(site, 0.7), rate * site.draw_log_uniform(2, 60), rate)
    return torch.where(_draw_outages(site, 0.4), 0, rate)


def _estimate_priors(site: Sampler, values: Tensor) -> Tensor:
    """Return weighted means of the other members' first weeks, at the resolution of a gossiped prior."""
    day, week_count = site.day_steps, min(site.day_count // 7, 3)
    if not week_count:
        values, week_count = values[:, :day].repeat(1, 7), 1
    weeks = values[:, : week_count * 7 * day].sqrt().view(-1, week_count, 7, day).mean(1)
    weeks = weeks / weeks.mean((1, 2), keepdim=True).clamp(min=1e-9)
    daily = weeks.mean(1, keepdim=True)
    shrinkage = torch.where(site.draw_bernoulli(0.5) > 0, 1.0, site.draw_uniform(0.3, 1))[..., None]
    shapes = (_smooth_days(daily, 96) + shrinkage * _smooth_days(weeks - daily, 24)).clamp(0, 4)
    shapes = shapes.view(-1, FLEET_SIZE, 7 * day)

    skew = torch.tensor([0.2] + [1.2] * (SHAPE_COUNT - 1), device=site.device)[:, None]
    weights = (skew * torch.randn(len(shapes), FLEET_SIZE, SHAPE_COUNT, FLEET_SIZE, device=site.device)).exp()
    weights = weights * (1 - torch.eye(FLEET_SIZE, device=site.device))[:, None]
    weights = weights * (site.draw_bernoulli(site.draw_uniform(0.4, 1.3), FLEET_SIZE) + 1e-3).view(
        -1, FLEET_SIZE, 1, FLEET_SIZE
    )
    priors = (weights / weights.sum(3, keepdim=True)).flatten(1, 2) @ shapes
    priors = priors.view(site.series_count, SHAPE_COUNT, -1)
    priors = 1 + (priors - 1) * (1 - site.draw_optional(0.3, 0.05, 0.5))[..., None]
    is_unrelated = site.draw_bernoulli(0.08)[..., None] > 0
    return torch.where(is_unrelated, priors.roll(FLEET_SIZE, 0), priors).clamp(min=0.02)


def _smooth_days(days: Tensor, slot_count: int) -> Tensor:
    if days.shape[2] <= slot_count:
        return days
    return functional.interpolate(
        functional.adaptive_avg_pool1d(days, slot_count), days.shape[2], mode="linear"
    )
