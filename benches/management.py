"""A management cluster without Nodes: real etcd, kube-apiserver and garbage collector, with processes instead of pods.

Upstream's in-memory provider listens on all addresses without authentication, so this must run in a separate network
namespace.
"""

import base64
import json
import os
import re
import secrets
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, Self

import yaml

Object = dict[str, Any]
Process = subprocess.Popen[bytes]

# An EndpointSlice cannot hold a loopback address.
POD_ADDRESS = "198.51.100.1"
UPSTREAM_PREFIXES = ("capi", "capi-kubeadm-bootstrap", "capi-kubeadm-control-plane", "capd")
STARTUP_TIMEOUT_SECONDS = 180


def enter_network_namespace() -> None:
    """Re-executes this program in a network namespace that has only the loopback interface."""
    if os.environ.get("BENCH_IS_ISOLATED") != "1":
        os.environ["BENCH_IS_ISOLATED"] = "1"
        user_flags = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", "--net", *user_flags, sys.executable, *sys.argv])
    for command in ("link set lo up", f"address add {POD_ADDRESS}/32 dev lo"):
        subprocess.run(["ip", *command.split()], check=True)


def fetch_text(url: str) -> str | None:
    """Returns the response body, or None if the request fails."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5) as response:
            return str(response.read().decode())
    except OSError:
        return None


def read_memory_mib(file: str, field: str) -> int:
    """Returns `field` of `/proc/<file>` in MiB, or 0 if the process has exited."""
    try:
        text = Path("/proc", file).read_text()
    except OSError:
        return 0
    return sum(map(int, re.findall(rf"^{field}:\s+(\d+) kB", text, re.MULTILINE))) // 1024


def read_rss_mib(pid: int) -> int:
    return read_memory_mib(f"{pid}/status", "VmRSS")


class ManagementCluster:
    """Runs etcd and Kubernetes from `binaries`. Data and process logs are written to `directory`."""

    def __init__(self, binaries: dict[str, Path], directory: Path, port: int = 6443) -> None:
        self.binaries = binaries
        self.directory = directory
        self.port = port
        self.kubeconfig = directory / "admin"
        self.processes: dict[str, Process] = {}
        self.commands: dict[str, tuple[Path, list[str], dict[str, str] | None]] = {}
        # The base URL at which each pod serves /readyz.
        self.health_urls: dict[str, str] = {}
        self.ports = count(port + 10, 2)
        self.stop_event = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.monitor_memory, daemon=True).start()
        try:
            self.start_control_plane()
        except BaseException:
            self.kill_all()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_all()

    def monitor_memory(self) -> None:
        """Kills all processes and prints their RSS once less than 10% of the host's memory is available."""
        while not self.stop_event.wait(1):
            if read_memory_mib("meminfo", "MemAvailable") < read_memory_mib("meminfo", "MemTotal") / 10:
                processes = self.processes.copy()
                usage = ", ".join(f"{name} {read_rss_mib(process.pid):,}" for name, process in processes.items())
                print(f"aborting: less than 10% of memory is available. RSS, MiB: {usage}", file=sys.stderr, flush=True)
                self.kill_all()

    def start_control_plane(self) -> None:
        self.directory.mkdir(parents=True)
        hosts = [f"DNS:{name}-webhook-service.{name}-system.svc" for name in UPSTREAM_PREFIXES]
        alt_names = ",".join(["subjectAltName=IP:127.0.0.1", *hosts])
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench "
            "-addext basicConstraints=CA:FALSE -keyout tls.key -out tls.crt -addext"
        )
        subprocess.run([*command.split(), alt_names], cwd=self.directory, check=True, capture_output=True)
        token = secrets.token_hex()
        (self.directory / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, token)

        client_url = f"http://127.0.0.1:{self.port + 1}"
        peer_url = f"http://127.0.0.1:{self.port + 2}"
        self.start_process("etcd", self.binaries["etcd"], [
            "--data-dir=etcd", f"--listen-client-urls={client_url}", f"--advertise-client-urls={client_url}",
            f"--listen-peer-urls={peer_url}", "--log-level=warn",
        ])
        self.start_process("kube-apiserver", self.binaries["kube-apiserver"], [
            f"--etcd-servers={client_url}", "--bind-address=127.0.0.1", f"--secure-port={self.port}",
            f"--advertise-address={POD_ADDRESS}", "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=203.0.113.0/24", "--enable-aggregator-routing",
            "--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--token-auth-file=tokens",
            "--authorization-mode=RBAC", "--allow-privileged", "--service-account-issuer=https://bench.invalid",
            "--service-account-key-file=tls.crt", "--service-account-signing-key-file=tls.key",
        ])
        self.wait_until("kube-apiserver is ready", lambda: self.try_kubectl("get", "--raw", "/readyz").returncode == 0)

    def kill_all(self) -> None:
        self.stop_event.set()
        for process in reversed(list(self.processes.values())):
            process.kill()
            process.wait()

    def start_process(
        self, name: str, binary: Path, arguments: list[str], environment: dict[str, str] | None = None,
    ) -> None:
        self.commands[name] = binary, arguments, environment
        with (self.directory / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [binary, *arguments], cwd=self.directory, env=environment or {}, stdout=log, stderr=log)

    def wait_until(self, description: str, predicate: Callable[[], bool]) -> None:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not predicate():
            for name, process in self.processes.items():
                if process.poll() is not None:
                    sys.exit(f"{name} exited:\n{(self.directory / f'{name}.log').read_text()[-2000:]}")
            if time.monotonic() > deadline:
                sys.exit(f"timed out after {STARTUP_TIMEOUT_SECONDS} s waiting until {description}")
            time.sleep(0.2)

    def stop_process(self, name: str) -> None:
        self.processes[name].terminate()
        self.processes.pop(name).wait()

    def restart_process(self, name: str) -> Process:
        self.stop_process(name)
        self.start_process(name, *self.commands[name])
        return self.processes[name]

    def try_kubectl(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Runs kubectl, and returns its result regardless of the exit status."""
        command = [str(self.binaries["kubectl"]), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory}"]
        return subprocess.run([*command, *arguments], input=stdin, text=True, capture_output=True, check=False)

    def run_kubectl(self, *arguments: str, stdin: str = "") -> str:
        """Runs kubectl and returns its stdout. Exits the benchmark if it fails."""
        result = self.try_kubectl(*arguments, stdin=stdin)
        if result.returncode != 0:
            sys.exit(f"kubectl {' '.join(arguments)}: {result.stderr}")
        return result.stdout

    def get_object(self, *arguments: str) -> Object:
        result: Object = json.loads(self.run_kubectl("get", "--output=json", *arguments))
        return result

    def apply_objects(self, objects: list[Object]) -> None:
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.run_kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=manifest)

    def write_kubeconfig(self, path: Path, token: str) -> None:
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority-data": self.read_ca_bundle()}
        path.write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "clusters": [{"name": "bench", "cluster": cluster}],
            "users": [{"name": "bench", "user": {"token": token}}],
        }))

    def read_ca_bundle(self) -> str:
        return base64.b64encode((self.directory / "tls.crt").read_bytes()).decode()

    def install_components(self, components: Path, variables: dict[str, str] | None = None) -> Object:
        """Applies a provider's manifest, emulating clusterctl and cert-manager. Returns its Deployment."""
        overrides = variables or {}
        text = re.sub(r"\$\{(\w+):=([^}]*)\}", lambda match: overrides.get(match[1], match[2]), components.read_text())
        documents: list[Object] = list(yaml.load_all(text, yaml.CSafeLoader))
        objects = [item for item in documents if "cert-manager" not in item["apiVersion"]]
        for item in objects:
            item["metadata"].setdefault("labels", {})["clusterctl.cluster.x-k8s.io"] = ""
            conversion = item.get("spec", {}).get("conversion", {}).get("webhook")
            for webhook in [conversion] if conversion else item.get("webhooks", []):
                webhook["clientConfig"]["caBundle"] = self.read_ca_bundle()
        self.apply_objects(objects)
        return next(item for item in objects if item["kind"] == "Deployment")

    def start_controller_manager(self) -> None:
        """Call this after installing the CRDs, because the garbage collector discovers kinds only every 30 s."""
        self.start_process("kube-controller-manager", self.binaries["kube-controller-manager"], [
            f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0",
            "--controllers=clusterrole-aggregation-controller,garbage-collector-controller,namespace-controller",
        ])

    def start_pod(self, deployment: Object, binary: Path) -> Process:
        """Runs `binary` with the arguments and service account of `deployment`, and waits until it is ready.

        The process becomes the endpoint of the Service in the Deployment's namespace.
        """
        name = deployment["metadata"]["name"]
        namespace = deployment["metadata"]["namespace"]
        pod = deployment["spec"]["template"]["spec"]
        webhook_port = next(self.ports)
        health_port = webhook_port + 1
        home = self.directory / name
        token = self.run_kubectl("create", "token", pod["serviceAccountName"], "--duration=24h", "-n", namespace)
        self.write_kubeconfig(home.with_suffix(".kubeconfig"), token.strip())
        flags = [flag for flag in pod["containers"][0]["args"]
                 if not re.match("--(in-cluster|webhooks|health|diag)", flag)]
        if namespace == "capyard-system":
            flags += [f"--webhooks={webhook_port}", f"--health={health_port}"]
        else:
            flags += [
                f"--webhook-port={webhook_port}", f"--health-addr=:{health_port}",
                f"--webhook-cert-dir={self.directory}", "--diagnostics-address=0",
                # Outside a pod, upstream's manager cannot determine the namespace of its Lease.
                "--leader-elect=false",
            ]
        environment = {"HOME": str(home), "POD_IP": "127.0.0.1", "DOCKER_HOST": f"unix://{home}/absent"}
        self.start_process(name, binary, [*flags, f"--kubeconfig={home}.kubeconfig"], environment)

        service = self.get_object("services", "-n", namespace)["items"][0]["metadata"]["name"]
        self.apply_objects([{
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": service, "namespace": namespace, "labels": {"kubernetes.io/service-name": service}},
            "endpoints": [{"addresses": [POD_ADDRESS]}], "ports": [{"name": "", "port": webhook_port}],
        }])
        self.health_urls[name] = f"http://127.0.0.1:{health_port}"
        self.wait_until(f"{name} is ready", lambda: fetch_text(f"{self.health_urls[name]}/readyz") is not None)
        return self.processes[name]
