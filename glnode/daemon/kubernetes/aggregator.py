"""Learn from the cluster how to recognize its API aggregator: a client certificate's issuer and name."""

import json
import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from glnode.common.errors import InputError

_CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
_TIMEOUT_S = 10


@dataclass(frozen=True)
class AggregatorIdentity:
    ca_pem: str
    allowed_names: frozenset[str]  # empty allows any certificate of the authority, as in Kubernetes

    def matches_certificate(self, certificate: dict[str, Any] | None) -> bool:
        """Return whether `certificate`, which the TLS layer has verified, has an allowed common name."""
        if not certificate:
            return False
        names = {value for part in certificate["subject"] for key, value in part if key == "commonName"}
        return not self.allowed_names or bool(names & self.allowed_names)


async def fetch_aggregator_identity(service_account_dir: Path) -> AggregatorIdentity:
    """Read the ConfigMap in which the API server publishes its --requestheader-* options."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise InputError("KUBERNETES_SERVICE_HOST is not set; kubernetes.port works only in a pod")
    try:
        url = URL.build(scheme="https", host=host, port=int(port), path=_CONFIG_MAP)
        tls = ssl.create_default_context(cafile=service_account_dir / "ca.crt")
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # older clusters' certificates lack key identifiers
        token = (service_account_dir / "token").read_text().strip()  # the kubelet rotates it
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_TIMEOUT_S)) as session,
            session.get(
                url, headers={"Authorization": f"Bearer {token}"}, ssl=tls, allow_redirects=False
            ) as response,
        ):
            if response.status != 200:
                raise InputError(
                    f"the API server responded HTTP {response.status} for {_CONFIG_MAP}; bind the service "
                    "account to the Role extension-apiserver-authentication-reader in kube-system"
                )
            data = (await response.json()).get("data") or {}
        names = json.loads(data.get("requestheader-allowed-names") or "[]") or ()
    except (OSError, ValueError, aiohttp.ClientError) as error:
        cause = str(error) or type(error).__name__
        raise InputError(
            f"cannot read {_CONFIG_MAP} with the service account in {service_account_dir}: {cause}"
        ) from None
    if not data.get("requestheader-client-ca-file"):
        raise InputError("the API server has no --requestheader-client-ca-file, so it cannot aggregate APIs")
    return AggregatorIdentity(data["requestheader-client-ca-file"], frozenset(names))
