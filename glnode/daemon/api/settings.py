"""Where the API listens and who may use it."""

import ipaddress
import re
import ssl
from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from glnode.common.errors import InputError
from glnode.common.settings import Section
from glnode.daemon import DEFAULT_PORT


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class ApiSettings(Section):
    """The HTTP API, the status page and the metrics."""

    host: str = Field("127.0.0.1", min_length=1)
    """The address to listen on. Any but loopback needs a token."""
    port: int = Field(DEFAULT_PORT, ge=1, le=65_535)
    """The port to listen on."""
    write_token: SecretStr | None = None
    """Allows everything. Once either token is set, all but the health probes need one, on loopback too."""
    read_token: SecretStr | None = None
    """Allows forecasts, state and metrics, and no write, model export or backup."""
    write_token_file: Path | None = None
    """A file that holds `write_token`. SIGHUP reads it again."""
    read_token_file: Path | None = None
    """A file that holds `read_token`. SIGHUP reads it again."""
    open_reads: bool = False
    """Allow what `read_token` does with no token, as a testbed may."""
    allowed_hosts: tuple[str, ...] = ()
    """Host names, beside localhost and IP addresses, under which a request with no token is served."""
    tls_cert: Path | None = None
    """A PEM certificate chain. With `tls_key`, the API speaks HTTPS only."""
    tls_key: Path | None = None
    """The certificate's unencrypted PEM key."""
    faults: bool = False
    """Serve `/v1/faults/links`, with which a testbed cuts and heals links."""

    @model_validator(mode="before")
    @classmethod
    def _read_token_files(cls, values: Any) -> Any:
        for name in ("write_token", "read_token"):
            if isinstance(values, dict) and (path := values.get(f"{name}_file")):
                if values.get(name):
                    raise ValueError(f"set only one of api.{name} and api.{name}_file")
                try:
                    token = Path(str(path)).read_text(encoding="utf-8-sig", errors="replace")
                except OSError as error:
                    raise ValueError(f"{name}_file: cannot read {path}: {error.strerror}") from None
                values = values | {name: token.strip()}
        return values

    @field_validator("write_token", "read_token")
    @classmethod
    def _validate_token(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(r"[!-~]+", token.get_secret_value()):
            raise ValueError("a token is one word of ASCII characters; make one with `openssl rand -hex 24`")
        return token

    @model_validator(mode="after")
    def _validate_access(self) -> Self:
        if not (is_loopback(self.host) or self.has_token or self.open_reads):
            raise ValueError(
                "api.host is not loopback, so the API needs a token: set api.write_token or api.read_token "
                "(GLNODE_API_WRITE_TOKEN, GLNODE_API_READ_TOKEN)"
            )
        if self.write_token is not None and self.write_token == self.read_token:
            raise ValueError(
                "api.read_token equals api.write_token, so readers could write; make them differ"
            )
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("set both api.tls_cert and api.tls_key, or neither")
        return self

    @property
    def has_token(self) -> bool:
        return self.write_token is not None or self.read_token is not None

    @property
    def url(self) -> str:
        """The URL of the API for a client on this machine."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http{'s' if self.tls_cert else ''}://{f'[{host}]' if ':' in host else host}:{self.port}"

    def create_tls_context(self) -> ssl.SSLContext | None:
        return create_server_context(self.tls_cert, self.tls_key, "api") if self.tls_cert else None


def create_server_context(cert_file: Path, key_file: Path | None, section: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert_file, key_file, password="")
    except OSError as error:
        is_malformed = isinstance(error, ssl.SSLError)
        cause = "they are not a PEM certificate and its unencrypted key" if is_malformed else error.strerror
        raise InputError(
            f"{section}.tls_cert {cert_file} and {section}.tls_key {key_file}: {cause}"
        ) from None
    return context
