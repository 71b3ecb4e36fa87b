import gzip

import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.studies.teleportation.mnist import partition_by_shards, partition_test_set, read_mnist
from tests.digits import encode_idx, write_digits

IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte"


@pytest.fixture
def directory(tmp_path):
    return write_digits(tmp_path, train=40, test=20)


def test_pixels_are_standardised(directory):
    mnist = read_mnist(directory)
    assert (mnist.train.images.shape, len(mnist.test)) == ((40, 784), 20)
    assert (mnist.train.images.mean(), mnist.train.images.std()) == pytest.approx((0, 1), abs=1e-4)


def test_files_as_an_unzipping_tool_names_them(directory):
    before = read_mnist(directory)
    (directory / "train-images.idx3-ubyte").write_bytes(gzip.decompress((directory / IMAGES).read_bytes()))
    (directory / IMAGES).unlink()
    assert read_mnist(directory).checksum == before.checksum


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (LABELS, None, "has no train-labels-idx1-ubyte"),
        (LABELS, b"", "damaged"),
        (LABELS, b"<html>Forbidden</html>", "not an IDX file of labels"),
        (LABELS, encode_idx(np.zeros(40))[:-1], "does not hold the 40 items"),
        (LABELS, encode_idx(np.zeros(39)), "40 images but .* 39 labels"),
        (LABELS, encode_idx(np.full(40, 26)), "the label 26"),
        (LABELS, b"\0\0\x08\x01\xff\xff\xff\xff", "may hold 1 to 1,000,000"),
        (IMAGES, gzip.compress(encode_idx(np.zeros((40, 32, 32)))), "28 x 28"),
        (IMAGES, gzip.compress(encode_idx(np.zeros((40, 28, 28))))[:-12], "damaged"),
    ],
    ids=range(9),
)
def test_bad_file_is_rejected_with_its_cause(directory, name, content, message):
    (directory / name).unlink() if content is None else (directory / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_mnist(directory)


def test_each_node_gets_two_shards_of_300_and_each_image_is_used_once():
    labels = np.arange(60_000) % 10
    rows = partition_by_shards(labels, 100, seed=0)
    assert rows.shape == (100, 600)
    assert len(np.unique(rows)) == 60_000
    assert (np.ptp(labels[rows].reshape(200, 300), axis=1) == 0).all()
    assert sum(len(set(labels[node_rows])) == 2 for node_rows in rows) > 80


def test_each_node_is_tested_on_all_digits_and_each_image_counts_equally():
    labels = np.arange(10_000) % 10
    rows = partition_test_set(labels, 100, 500, seed=0)
    assert (np.bincount(rows.ravel()) == 5).all()
    assert all(
        len(set(node_rows)) == 500 and (np.bincount(labels[node_rows]) == 50).all() for node_rows in rows
    )
    assert (np.sort(partition_test_set(labels, 3, 99_999, seed=0)) == np.arange(10_000)).all()


def test_real_files(data_dir):
    mnist = read_mnist(data_dir / "mnist")
    assert (len(mnist.train), len(mnist.test)) == (60_000, 10_000)
    assert mnist.train.images.min() == pytest.approx(-0.1307 / 0.3081, abs=1e-3)
