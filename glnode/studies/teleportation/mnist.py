"""Read MNIST's IDX files, and partition the examples among nodes."""

import gzip
import math
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.learning.classifier import DIGITS, PIXELS, Examples

MAX_IMAGES = 1_000_000
SHARDS_PER_NODE = 2


@dataclass(frozen=True)
class Mnist:
    train: Examples
    test: Examples
    checksum: int


def read_mnist(directory: Path) -> Mnist:
    """Read the four files, gzipped or not, and standardise pixels with the training statistics."""
    (train_pixels, train_labels), (test_pixels, test_labels) = (
        _read_set(directory, s) for s in ("train", "t10k")
    )
    levels = np.arange(256)
    histogram = sum(np.bincount(part, minlength=256) for part in np.array_split(train_pixels.ravel(), 64))
    mean = np.average(levels, weights=histogram)
    deviation = np.sqrt(np.average((levels - mean) ** 2, weights=histogram)) or 1.0

    def standardize_pixels(pixels: NDArray) -> NDArray:
        images = np.subtract(pixels, mean, dtype=np.float32)
        images /= np.float32(deviation)
        return images

    checksum = 0
    for array in (train_pixels, train_labels, test_pixels, test_labels):
        checksum = zlib.crc32(array.data, checksum)
    train = Examples(standardize_pixels(train_pixels), train_labels)
    return Mnist(train, Examples(standardize_pixels(test_pixels), test_labels), checksum)


def partition_by_shards(labels: NDArray, nodes: int, seed: int) -> NDArray:
    """Sort the examples by label, cut them into equal shards, and return the rows of two for each node."""
    shards = SHARDS_PER_NODE * nodes
    size = len(labels) // shards
    if size == 0:
        raise InputError(f"{len(labels)} training images cannot fill {shards} shards; lower --nodes")
    by_digit = np.argsort(labels[: shards * size], kind="stable").reshape(shards, size)
    return np.random.default_rng(seed).permutation(by_digit).reshape(nodes, -1)


def partition_test_set(labels: NDArray, nodes: int, image_count: int, seed: int) -> NDArray:
    """Return (nodes, image_count) test rows, stratified by label, that use every image equally often."""
    image_count = min(image_count, len(labels))
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_digit = shuffled[np.argsort(labels[shuffled], kind="stable")]
    indices = np.arange(nodes * image_count) * len(labels) // (nodes * image_count)
    return by_digit[indices].reshape(image_count, nodes).T


def _read_set(directory: Path, prefix: str) -> tuple[NDArray, NDArray]:
    images_path, labels_path = (
        _find_file(directory, f"{prefix}-images-idx3"),
        _find_file(directory, f"{prefix}-labels-idx1"),
    )
    images, labels = _read_idx(images_path, (28, 28)), _read_idx(labels_path, ())
    if len(images) != len(labels):
        raise InputError(f"{images_path} has {len(images)} images but {labels_path} has {len(labels)} labels")
    if labels.max() >= DIGITS:
        raise InputError(f"{labels_path} has the label {labels.max()}; the classifier knows 0 to 9")
    return images.reshape(-1, PIXELS), labels


def _find_file(directory: Path, stem: str) -> Path:
    # Mirrors and unzipping tools write train-images.idx3-ubyte too.
    pattern = stem.replace("-", "[-._]") + r"[-._]ubyte(\.gz)?"
    for path in sorted(directory.iterdir()):
        if re.fullmatch(pattern, path.name.lower()) and path.is_file():
            return path
    raise InputError(
        f"{directory} has no {stem}-ubyte or {stem}-ubyte.gz; --mnist is the directory of the four IDX files"
    )


def _read_idx(path: Path, item_shape: tuple[int, ...]) -> NDArray[np.uint8]:
    header = struct.Struct(f">II{len(item_shape)}I")
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic, count, *shape = header.unpack(file.read(header.size))
            if magic != 0x801 + len(item_shape) or tuple(shape) != item_shape:
                raise InputError(
                    f"{path} is not an IDX file of {'28 x 28 images' if item_shape else 'labels'}"
                )
            if not 0 < count <= MAX_IMAGES:
                raise InputError(f"{path} declares {count:,} items; a file may hold 1 to {MAX_IMAGES:,}")
            size = count * math.prod(item_shape)
            content = file.read(size + 1)
    except (struct.error, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged ({error}); download it again") from None
    if len(content) != size:
        raise InputError(f"{path} does not hold the {count:,} items that it declares; download it again")
    return np.frombuffer(content, np.uint8).reshape(count, *item_shape)
