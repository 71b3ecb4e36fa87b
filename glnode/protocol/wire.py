"""Protocol messages as msgpack. docs/protocol.md describes the format."""

from typing import Any

import msgpack

from glnode.common.errors import PeerError
from glnode.protocol.compression import Sample
from glnode.protocol.messages import FullModelRequest, Message, ModelMessage, PullRequest, StoppedNotice

WIRE_VERSION = 1
MAX_AGE = 2**62
MAX_ITEMS = 1024


def encode(message: Message) -> bytes:
    match message:
        case ModelMessage(sample, age, final):
            fields = [age, final, sample.size, sample.count, sample.seed, sample.data, sample.scales]
            return pack(["sparse", *fields, sample.mask] if sample.mask else ["model", *fields])
        case PullRequest():
            return pack(["pull"])
        case FullModelRequest():
            return pack(["whole"])
        case StoppedNotice():
            return pack(["stopped"])


def decode(body: bytes) -> Message:
    match unpack(body):
        case ["model", *fields]:
            return _decode_model([*fields, b""])
        case ["sparse", *fields]:
            return _decode_model(fields)
        case ["pull"]:
            return PullRequest()
        case ["whole"]:
            return FullModelRequest()
        case ["stopped"]:
            return StoppedNotice()
    raise PeerError("malformed", "it is not a known kind of message")


def _decode_model(fields: list[Any]) -> ModelMessage:
    match fields:
        case [
            int(age),
            bool(final),
            int(size),
            int(count),
            int(seed),
            bytes(data),
            bytes(scales),
            bytes(mask),
        ]:
            sample = Sample(size, count, seed, data, scales, mask)
            if not sample.is_consistent or seed < 0:
                raise PeerError("malformed", "its weights do not match the length or indices that it states")
            if not 0 <= age <= MAX_AGE:
                raise PeerError("age", f"it claims an age of {age}")
            return ModelMessage(sample, age, final)
    raise PeerError("malformed", "it does not have the fields of a model message")


def pack(fields: Any) -> bytes:
    return bytes(msgpack.packb(fields))


def unpack(body: bytes) -> Any:
    try:
        return msgpack.unpackb(body, max_array_len=MAX_ITEMS, max_map_len=MAX_ITEMS, max_ext_len=0)
    except (ValueError, msgpack.UnpackException):
        raise PeerError("malformed", "it is not valid msgpack") from None


def compute_size_limit(weight_count: int) -> int:
    """Return the most bytes that a valid model message or probe can have."""
    return 4 * weight_count + weight_count // 8 + 64 * 1024
