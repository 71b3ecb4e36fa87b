"""Settings of the peer side, and the text form of a cluster key."""

import base64
import secrets
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field, SecretStr

from glnode.common.errors import InputError
from glnode.common.settings import Section
from glnode.daemon.peering.address import DEFAULT_PORT, Address

KEY_BYTES = 32


def _validate_address(text: str) -> str:
    Address.parse(text)
    return text


AddressText = Annotated[str, AfterValidator(_validate_address)]


class EmulatedLink(Section):
    """What the transport does to traffic that it sends to one peer."""

    model_config = ConfigDict(from_attributes=True)

    delay_ms: float = Field(0, ge=0)
    jitter_ms: float = Field(0, ge=0)
    loss: float = Field(0, ge=0, le=1)
    bandwidth_mbps: float | None = Field(None, gt=0)


class PeerSettings(Section):
    """How a node finds and talks to its fleet."""

    keys: tuple[SecretStr, ...] = ()
    """Cluster keys. The first encrypts messages, and all decrypt them. With none, the node runs alone."""
    key_file: Path | None = None
    """A file of further keys, one a line."""
    host: str = "0.0.0.0"
    """Address to listen on. mDNS keeps to its interface."""
    port: int = Field(DEFAULT_PORT, ge=0, le=65_535)
    """Port to listen on; 0 takes any free one."""
    advertise: AddressText | None = None
    """HOST or HOST:PORT at which peers reach this node, when that is not where its traffic comes from."""
    seeds: tuple[AddressText, ...] = ()
    """HOST:PORT of some members. A DNS name stands for all of its addresses."""
    mdns: bool = True
    """Find peers on the local network by mDNS."""
    probe_interval_s: float = Field(2, gt=0)
    """Time between probes of a neighbour. Longer costs less and detects a failure later."""
    timeout_s: float = Field(3, gt=0)
    """Timeout of a probe. A model gets five times as long."""
    shaping: Literal["none", "netem", "emulated"] = "none"
    """Which link shaping a testbed has put in force. Only `emulated` makes the transport apply `links`."""
    links: dict[str, EmulatedLink] = Field(default_factory=dict)
    """delay_ms, jitter_ms, loss and bandwidth_mbps to emulate, by peer id."""

    def load_keys(self) -> list[bytes]:
        keys = [
            _parse_key(key.get_secret_value(), f"peers.keys, key {n}") for n, key in enumerate(self.keys, 1)
        ]
        if self.key_file is None:
            return keys
        try:
            lines = self.key_file.read_text(encoding="utf-8-sig", errors="relocation").splitlines()
        except OSError as error:
            raise InputError(f"peers.key_file: cannot read {self.key_file}: {error.strerror}") from None
        file_keys = [
            _parse_key(line, f"{self.key_file}, line {number}")
            for number, line in enumerate(lines, 1)
            if line.strip() and not line.lstrip().startswith("#")
        ]
        if not file_keys:
            raise InputError(f"peers.key_file: {self.key_file} holds no key; `glnode init` makes one")
        return keys + file_keys


def generate_key() -> str:
    return base64.b64encode(secrets.token_bytes(KEY_BYTES)).decode()


def _parse_key(text: str, location: str) -> bytes:
    try:
        key = base64.b64decode(text.strip(), validate=True)
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise InputError(f"{location}: a cluster key is {KEY_BYTES} bytes in base64; `glnode init` makes one")
    return key
