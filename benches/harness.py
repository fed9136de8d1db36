"""The harness of the fleet benchmarks: shared arguments, and a management cluster that runs one implementation."""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from management import ManagementCluster, Object, enter_network_namespace

UPSTREAM_MANAGERS = ("core", "bootstrap", "control-plane")
UPSTREAM_PROVIDER = "infrastructure"
KUBERNETES_VERSION = "1.34.3"


class Harness:
    """Adds the shared arguments to `parser`, parses them, and re-executes the benchmark in a network namespace."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        components = (*UPSTREAM_MANAGERS, UPSTREAM_PROVIDER)
        parser.add_argument(
            "upstream", type=Path,
            help=f"a directory with NAME and NAME-components.yaml, for each of {', '.join(components)}")
        parser.add_argument("--capyard", type=Path, default=Path(__file__).parent.parent / "target/dist/capyard")
        parser.add_argument("--logs", type=Path, help="a new directory for the process logs (default: a temporary one)")
        self.options = parser.parse_args()
        self.upstream_directory = self.options.upstream.resolve()
        self.capyard_binary = self.options.capyard.resolve()
        upstream_files = [
            self.upstream_directory / f"{name}{suffix}" for name in components for suffix in ("", "-components.yaml")
        ]
        if missing_files := [str(path) for path in [self.capyard_binary, *upstream_files] if not path.is_file()]:
            parser.error(f"required files are missing: {', '.join(missing_files)}")
        self.binaries = self.fetch_binaries()
        enter_network_namespace()

    def fetch_binaries(self) -> dict[str, Path]:
        """Runs `capyard fetch`, and returns the paths of the cached etcd and Kubernetes binaries by name."""
        cache = Path(os.environ.get("CAPYARD_CACHE", Path.home() / ".cache/capyard"))
        environment = os.environ | {"CAPYARD_CACHE": str(cache)}
        subprocess.run([self.capyard_binary, "fetch"], env=environment, check=True, stdout=subprocess.PIPE)
        patterns = {"etcd": "etcd*/**/bin/etcd"}
        for name in ("kubectl", "kube-apiserver", "kube-controller-manager"):
            patterns[name] = f"*-{KUBERNETES_VERSION}/**/{name}"
        return {name: next(filter(Path.is_file, cache.glob(f"programs/{glob}"))) for name, glob in patterns.items()}

    @contextmanager
    def run_cluster(self, implementation: str, name: str) -> Iterator[tuple[ManagementCluster, list[int]]]:
        """Yields a new management cluster, and the process IDs of the managers to measure."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = (self.options.logs or Path(temporary_directory)).resolve() / name
            with ManagementCluster(self.binaries, directory) as cluster:
                yield cluster, self.start_managers(implementation, cluster)

    def start_managers(self, implementation: str, cluster: ManagementCluster) -> list[int]:
        """Installs and starts the managers and the provider. Returns the process IDs of the managers."""

        def install_upstream(name: str) -> tuple[Object, Path]:
            deployment = cluster.install_components(self.upstream_directory / f"{name}-components.yaml")
            return deployment, self.upstream_directory / name

        if implementation == "capyard":
            install = ["install", "--controllers=core,kubeadm", "--timeout=0s", f"--kubeconfig={cluster.kubeconfig}"]
            subprocess.run([self.capyard_binary, *install], check=True, capture_output=True)
            managers = [(cluster.get_object("deployment/capyard", "-n", "capyard-system"), self.capyard_binary)]
        else:
            managers = [install_upstream(name) for name in UPSTREAM_MANAGERS]
        provider = install_upstream(UPSTREAM_PROVIDER)
        cluster.start_controller_manager()
        manager_pids = [cluster.start_pod(*manager).pid for manager in managers]
        cluster.start_pod(*provider)
        return manager_pids


def print_row(cells: Sequence[str | float], is_header: bool = False) -> None:
    """Prints one row of a Markdown table, with numbers rounded to one decimal."""
    texts = (cell if isinstance(cell, str) else f"{round(cell, 1):,}" for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)
    if is_header:
        print("|---" * len(cells) + "|")
