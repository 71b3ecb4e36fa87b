"""Encrypts and authenticates what peers exchange, and recognises a replay without trusting any clock.

Each process draws a random session. Its messages are sealed under a key derived from the cluster key
and that session, so a counter is a safe nonce. docs/protocol.md gives the layout.
"""

import hmac
import secrets
import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING

from glnode.common.errors import PeerError
from glnode.protocol.wire import WIRE_VERSION

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

SESSION_BYTES = 16
ANY_SESSION = bytes(SESSION_BYTES)  # the recipient of a first probe
REPLAY_WINDOW_SIZE = 256

_HEADER = struct.Struct(f">B{SESSION_BYTES}s{SESSION_BYTES}sQ")
_TAG_BYTES = 16


@dataclass(frozen=True)
class Envelope:
    sender: bytes
    recipient: bytes
    counter: int
    content: bytes


class Sealer:
    def __init__(self, keys: list[bytes]) -> None:
        self.session = secrets.token_bytes(SESSION_BYTES)
        self.counter = 0  # of the last message sealed
        self.keys = keys

    @property
    def key_tags(self) -> set[str]:
        """Public labels of the keys, which identify the cluster in mDNS records."""
        return {hmac.digest(key, b"glnode tag", "sha256")[:4].hex() for key in self.keys}

    def encrypt_content(self, recipient: bytes, content: bytes) -> bytes:
        self.counter += 1
        header = _HEADER.pack(WIRE_VERSION, self.session, recipient, self.counter)
        return header + _derive_cipher(self.keys[0], self.session).encrypt(
            self.counter.to_bytes(12), content, header
        )

    def open(self, sealed: bytes) -> Envelope:
        if len(sealed) < _HEADER.size + _TAG_BYTES:
            raise PeerError("malformed", "it is too short to be a glnode message")
        version, sender, recipient, counter = _HEADER.unpack_from(sealed)
        if version != WIRE_VERSION:
            raise PeerError(
                "version",
                f"it has wire version {version} and this node has {WIRE_VERSION}; upgrade the older node",
            )
        from cryptography.exceptions import InvalidTag

        header, ciphertext = sealed[: _HEADER.size], memoryview(sealed)[_HEADER.size :]
        for key in self.keys:
            try:
                content = _derive_cipher(key, sender).decrypt(counter.to_bytes(12), ciphertext, header)
            except InvalidTag:
                continue
            return Envelope(sender, recipient, counter, content)
        raise PeerError(
            "key",
            "it is not encrypted with one of this node's cluster keys; compare peers.keys on both nodes",
        )


def _derive_cipher(key: bytes, session: bytes) -> "ChaCha20Poly1305":
    # Imported on first use, which spares a node with no cluster key the memory.
    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

    return ChaCha20Poly1305(hmac.digest(key, b"glnode session" + session, "sha256"))


class ReplayWindow:
    """The counters seen from one session since its first probe response, which had the counter `start`."""

    def __init__(self, start: int) -> None:
        self.start = self._floor = start
        self._seen: set[int] = set()

    def accept_counter(self, counter: int) -> None:
        if counter <= self._floor or counter in self._seen:
            raise PeerError("replay", "it repeats an earlier message")
        self._seen.add(counter)
        if len(self._seen) > REPLAY_WINDOW_SIZE:
            self._floor = min(self._seen)
            self._seen.remove(self._floor)
