"""Small synthetic files in MNIST's format: each digit is a noisy copy of its own random template."""

import gzip
import struct

import numpy as np


def encode_idx(array):
    return (
        struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
        + array.astype(np.uint8).tobytes()
    )


def write_digits(directory, train=600, test=200):
    rng = np.random.default_rng(0)
    templates = rng.random((10, 28, 28)) < 0.2
    directory.mkdir(exist_ok=True)
    for prefix, count in (("train", train), ("t10k", test)):
        labels = rng.permutation(count) % 10
        images = 255 * (templates[labels] ^ (rng.random((count, 28, 28)) < 0.1))
        (directory / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(encode_idx(images), 1))
        (directory / f"{prefix}-labels-idx1-ubyte").write_bytes(encode_idx(labels))
    return directory
