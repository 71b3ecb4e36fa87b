"""Settings of the external metrics API."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from glnode.common.settings import Section
from glnode.scaling.settings import matches_pattern


class KubernetesSettings(Section):
    """Serve replica counts as `external.metrics.k8s.io`. The Helm chart sets this section."""

    port: int | None = Field(None, ge=1, le=65_535)
    """The HTTPS port that the APIService names. The API is off while this is unset."""
    host: str = Field("0.0.0.0", min_length=1)
    """The address to listen on."""
    tls_cert: Path | None = None
    """A PEM certificate chain for the Service's DNS name."""
    tls_key: Path | None = None
    """The certificate's unencrypted PEM key."""
    namespaces: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The series names or patterns that each namespace may read, such as { shop = ["checkout", "api-*"] }."""
    tolerance: float = Field(0.1, ge=0, le=1)
    """The HPA's scale-up tolerance. A count is raised just enough that the HPA cannot ignore it."""
    service_account_dir: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    """The `token` and `ca.crt` with which the node asks the cluster how to authenticate the aggregator."""

    @model_validator(mode="after")
    def _validate_certificate(self) -> Self:
        if self.port and not (self.tls_cert and self.tls_key):
            raise ValueError("kubernetes.port needs kubernetes.tls_cert and kubernetes.tls_key")
        return self

    def is_visible(self, namespace: str, series: str) -> bool:
        return any(matches_pattern(series, pattern) for pattern in self.namespaces.get(namespace, ()))
