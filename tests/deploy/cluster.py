"""A real Kubernetes control plane with no kubelet, in a network namespace of its own."""

import base64
import contextlib
import ctypes
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from tests.certificates import create_self_signed_certificate
from tests.prometheus import CACHE
from tests.waiting import wait_until

CHART = Path(__file__).parents[2] / "deploy" / "helm" / "glnode"
STABILIZATION_S = 4
API_PORT = 6443
_CLONE_NEWNET = 0x40000000
_FEATURE_GATES = "HPAConfigurableTolerance=true"  # the default from Kubernetes 1.35
_SERVICE_NETWORK = "10.0.0.0/24"


def find_program(name):
    """Return the path of `name`, or skip the test."""
    path = shutil.which(name, path=f"{CACHE}/kubernetes/bin{os.pathsep}{os.environ['PATH']}")
    return path or pytest.skip(f"needs {name}; .ci/install installs it")


def run_program(name, *arguments, stdin=None):
    result = subprocess.run(
        [find_program(name), *map(str, arguments)], input=stdin, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextlib.contextmanager
def enter_network_namespace():
    """Move this thread, and so what it starts, to a new namespace in which Service addresses are local."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as original:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip(f"cannot create a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            run_program("ip", "link", "set", "lo", "up")
            run_program("ip", "route", "add", "local", _SERVICE_NETWORK, "dev", "lo")
            yield
        finally:
            assert libc.setns(original.fileno(), _CLONE_NEWNET) == 0


class Cluster(contextlib.ExitStack):
    """etcd, the API server and the controllers. Leaving the context ends every process."""

    def __init__(self, directory):
        super().__init__()
        self.directory, self.kubeconfig = directory, directory / "kubeconfig"
        self.certificate, self.key = create_self_signed_certificate(directory)
        self._http = requests.Session()
        self._http.trust_env, self._http.verify = False, str(self.certificate)
        self._http.headers["Authorization"] = "Bearer admin"

    def start_process(self, name, command, **options):
        with (self.directory / f"{name}.log").open("a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.directory, **options)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def _start_component(self, name, options):
        self.start_process(
            name, [find_program(name), *(f"--{key}={value}" for key, value in options.items())]
        )

    def start(self):
        self.enter_context(enter_network_namespace())
        self.callback(self._http.close)
        proxy_certificate, proxy_key = create_self_signed_certificate(
            self.directory / "proxy", "front-proxy-client"
        )
        (self.directory / "tokens.csv").write_text("admin,admin,1,system:masters\n")
        server = {"server": f"https://127.0.0.1:{API_PORT}", "certificate-authority": str(self.certificate)}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": "admin"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(kubeconfig))
        self._start_component("etcd", {"data-dir": "etcd"})
        self._start_component(
            "kube-apiserver",
            {
                "etcd-servers": "http://127.0.0.1:2379",
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "secure-port": API_PORT,
                "endpoint-reconciler-type": "none",
                "tls-cert-file": self.certificate,
                "tls-private-key-file": self.key,
                "token-auth-file": "tokens.csv",
                "feature-gates": _FEATURE_GATES,
                "authorization-mode": "RBAC",
                "service-account-key-file": self.certificate,
                "service-account-signing-key-file": self.key,
                "service-account-issuer": "https://localhost",
                "service-cluster-ip-range": _SERVICE_NETWORK,
                "disable-admission-plugins": "ServiceAccount",
                "requestheader-client-ca-file": proxy_certificate,
                "requestheader-allowed-names": "front-proxy-client",
                "requestheader-username-headers": "X-Remote-User",
                "proxy-client-cert-file": proxy_certificate,
                "proxy-client-key-file": proxy_key,
            },
        )
        wait_until(lambda: self.send_request("/readyz").ok, 240)
        self._start_component(
            "kube-controller-manager",
            {
                "kubeconfig": self.kubeconfig,
                "secure-port": 0,
                "feature-gates": _FEATURE_GATES,
                "leader-elect": "false",
                "use-service-account-credentials": "true",  # so the HPA has only a cluster's usual rights
                "controllers": "horizontalpodautoscaling,deployment,replicaset",
                "horizontal-pod-autoscaler-sync-period": "250ms",
                "horizontal-pod-autoscaler-downscale-stabilization": f"{STABILIZATION_S}s",
            },
        )
        return self

    def send_request(self, path, **options):
        return self._http.get(f"https://127.0.0.1:{API_PORT}{path}", timeout=60, **options)

    def get_object(self, path):
        response = self.send_request(path)
        assert response.ok, response.text
        return response.json()

    def run_client(self, name, *arguments, stdin=None):
        """Run kubectl or helm against this cluster."""
        cache = ["--cache-dir", self.directory / "cache"] if name == "kubectl" else []
        return run_program(name, "--kubeconfig", self.kubeconfig, *cache, *arguments, stdin=stdin)

    def apply_objects(self, *objects, options=()):
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        arguments = ["apply", "--server-side", "--validate=strict", "--filename=-", *options]
        return self.run_client("kubectl", *arguments, stdin=document)

    def start_pod(self, namespace, name, **environment):
        """Do a kubelet's job for the StatefulSet `name`: write its volumes, and run its command."""
        spec = self.get_object(f"/apis/apps/v1/namespaces/{namespace}/statefulsets/{name}")["spec"]
        pod, root = spec["template"]["spec"], self.directory / namespace / name
        [container] = pod["containers"]

        def relocate_paths(text):
            for mount in container["volumeMounts"]:
                if "glnode" in mount["mountPath"]:
                    text = text.replace(mount["mountPath"], f"{root}/{mount['name']}")
            return text

        def read_secret(secret_name):
            data = self.get_object(f"/api/v1/namespaces/{namespace}/secrets/{secret_name}")["data"]
            return {key: base64.b64decode(value).decode() for key, value in data.items()}

        token = self.run_client("kubectl", "create", "token", "-n", namespace, pod["serviceAccountName"])
        files = {"account": {"token": token, "ca.crt": self.certificate.read_text()}}
        for volume in pod["volumes"]:
            if secret := volume.get("secret"):
                files[volume["name"]] = read_secret(secret["secretName"])
            elif config_map := volume.get("configMap"):
                path = f"/api/v1/namespaces/{namespace}/configmaps/{config_map['name']}"
                files[volume["name"]] = self.get_object(path)["data"]
        for volume_name, contents in files.items():
            (root / volume_name).mkdir(parents=True, exist_ok=True)
            for key, text in contents.items():
                (root / volume_name / key).write_text(relocate_paths(text))
        environment |= {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(API_PORT),
            "GLNODE_KUBERNETES_SERVICE_ACCOUNT_DIR": str(root / "account"),
        }
        for variable in container["env"]:
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                environment[variable["name"]] = read_secret(reference["name"])[reference["key"]]
            else:
                environment[variable["name"]] = relocate_paths(variable["value"])
        command = [sys.executable, "-m", "glnode", *map(relocate_paths, container["args"])]
        process = self.start_process(name, command, env={**os.environ, **environment})
        probe = container["readinessProbe"]["httpGet"]
        port = next(each["containerPort"] for each in container["ports"] if each["name"] == probe["port"])
        url = f"http://127.0.0.1:{port}{probe['path']}"
        wait_until(lambda: process.poll() is not None or requests.get(url, timeout=60).ok)
        assert process.poll() is None, (self.directory / f"{name}.log").read_text()
        return process, files["secrets"]["read-token"]
