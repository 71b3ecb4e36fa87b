"""A peer's host and port."""

import re
from typing import NamedTuple

DEFAULT_PORT = 8471

_PATTERN = re.compile(
    r"(?:(?P<name>[\w.-]{1,253})|\[(?P<ipv6>[0-9a-fA-F:.]{2,45})\])(?::(?P<port>\d{1,5}))?", re.ASCII
)


class Unreachable(Exception):
    """No response arrived from an address, or this node sends none."""


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> "Address":
        match = _PATTERN.fullmatch(text.strip())
        if not match or not 0 < (port := int(match["port"] or default_port)) < 65_536:
            raise ValueError(f"{text!r} is not HOST or HOST:PORT (an IPv6 host goes in brackets)")
        return cls(match["name"] or match["ipv6"], port)

    @property
    def is_loopback(self) -> bool:
        return self.host.startswith("127.") or self.host in ("::1", "localhost")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
