"""Model file format 1: the msgpack document of `/v1/model` and of the state directory."""

from dataclasses import dataclass, field
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.daemon.storage.chunks import append_checksum, strip_checksum
from glnode.protocol.counters import Counters
from glnode.protocol.learner import Model, Weights
from glnode.protocol.wire import MAX_AGE

FORMAT, VERSION = "glnode-model", 1
_MAX_ENTRIES = 4096  # of one msgpack array or map


@dataclass(frozen=True, eq=False)
class ModelFile:
    signature: str
    model: Model
    served: Weights
    # Only the state directory has these two: an export contains no more than a neighbour receives.
    private: dict[str, NDArray[Any]] = field(default_factory=dict)
    counters: Counters | None = None


def encode(file: ModelFile) -> bytes:
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "signature": file.signature,
        "age": int(file.model.age),
        "weights": file.model.weights.astype("<f4").tobytes(),
        "served": file.served.astype("<f4").tobytes(),
        "private": {name: [a.dtype.str, a.shape, a.tobytes()] for name, a in file.private.items()},
        "counters": file.counters.to_dict() if file.counters else {},
    }
    return append_checksum(msgpack.packb(fields))


def decode(body: bytes) -> ModelFile:
    try:
        fields = msgpack.unpackb(
            strip_checksum(body), max_array_len=_MAX_ENTRIES, max_map_len=_MAX_ENTRIES, max_ext_len=0
        )
        if (fields["format"], fields["version"]) != (FORMAT, VERSION):
            raise InputError(f"the model file is not of format {VERSION}, which this glnode reads")
        if not (isinstance(fields["age"], int) and 0 <= fields["age"] <= MAX_AGE):
            raise ValueError
        return ModelFile(
            str(fields["signature"]),
            Model(np.frombuffer(fields["weights"], "<f4").copy(), fields["age"]),
            np.frombuffer(fields["served"], "<f4").copy(),
            {
                name: np.frombuffer(data, np.dtype(str(dtype))).reshape(shape).copy()
                for name, (dtype, shape, data) in fields["private"].items()
            },
            Counters.from_dict(fields["counters"]) if fields["counters"] else None,
        )
    except (ValueError, TypeError, KeyError, AttributeError, SyntaxError, msgpack.UnpackException):
        raise InputError("this is not a whole model file; make one with `glnode model export`") from None
