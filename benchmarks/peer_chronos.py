"""Print Chronos-2's CPU microseconds for one forecast: 672 steps of context, 12 ahead, in a batch of 32."""

import torch
from chronos import Chronos2Pipeline

from benchmarks.bench_learning import generate_counts, measure_cpu_ms

BATCH = 32

if __name__ == "__main__":
    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
    contexts = list(torch.tensor(generate_counts(BATCH, 672).values, dtype=torch.float32))
    print(1000 * measure_cpu_ms(lambda: pipeline.predict_quantiles(contexts, 12, [0.1, 0.5, 0.9]), 2) / BATCH)
