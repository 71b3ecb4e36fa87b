"""The schemas of a probe and its response: the sender's identity, a link request, and other members."""

from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from glnode.common.errors import PeerError
from glnode.daemon.peering.settings import AddressText
from glnode.protocol import wire

# The first byte of an envelope's content.
PROBE, PROBE_RESPONSE, GOSSIP = b"P", b"A", b"G"
MAX_MEMBERS = 64


def _validate_printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("control characters would let a peer forge log lines")
    return text


Label = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_validate_printable)]


class _ProbeMessage(BaseModel):
    """Each alias is a key of wire format 1."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, populate_by_name=True)

    id: Label = Field(alias="id")
    signature: Label = Field(alias="signature")  # of the model, its features and the step


class Probe(_ProbeMessage):
    port: int = Field(alias="port", gt=0, lt=65_536)
    advertise: AddressText | None = Field(alias="advertise")
    requests_link: bool = Field(alias="wants_link")


class ProbeResponse(_ProbeMessage):
    probe_counter: int = Field(
        alias="to_counter"
    )  # identifies the probe, to prove that the peer is alive now
    uptime_s: float = Field(alias="uptime_s")
    has_capacity: bool | None = Field(alias="room")  # None until the responder has probed the sender too
    members: list[tuple[Label, AddressText]] = Field(alias="members", max_length=MAX_MEMBERS)


M = TypeVar("M", Probe, ProbeResponse)
_PREFIXES = {Probe: PROBE, ProbeResponse: PROBE_RESPONSE}


def encode(message: Probe | ProbeResponse) -> bytes:
    return _PREFIXES[type(message)] + wire.pack(message.model_dump(by_alias=True))


def decode(kind: type[M], content: bytes) -> M:
    try:
        if content[:1] == _PREFIXES[kind]:
            return kind.model_validate(wire.unpack(content[1:]))
    except ValidationError:
        pass
    raise PeerError("malformed", f"it is not a valid {'probe' if kind is Probe else 'probe response'}")
