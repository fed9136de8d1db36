#!/usr/bin/env python3
"""Runs a fleet's lifecycle with capyard and then with upstream, and prints the resource usage of each."""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from harness import Harness, print_row
from management import ManagementCluster

Metrics = dict[str, Any]
# Pairs of namespace and name.
MachineKeys = set[tuple[str, str]]

# Above this cluster count, upstream's cache lags on two cores.
UPSTREAM_OVERLOAD_THRESHOLD = 10
ETCD_HOOK = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup"
# Each row's label, its key in a phase's metrics, and whether to take the sum over phases instead of the maximum.
ROWS = (
    ("Managers' CPU, s", "cpu_seconds", True),
    ("Managers' peak RSS, MiB", "peak_rss_mib", False),
    ("API writes", "api_writes", True),
    ("kube-apiserver's CPU, s", "apiserver_cpu_seconds", True),
    ("Wall time, s", "wall_seconds", True),
)


def delete_stuck_machines(cluster: ManagementCluster, previously_stuck: MachineKeys) -> MachineKeys:
    """Deletes the stuck Machines that are in `previously_stuck`, and returns the newly stuck ones.

    When upstream's cache lags, it deletes the provider objects of a new Machine, which then never becomes ready.
    """
    result = cluster.try_kubectl("get", "machines", "--all-namespaces", "--output=json")
    # The same overload can make this request fail.
    if result.returncode != 0:
        print(f"cannot list Machines to find stuck ones: {result.stderr.strip()}", file=sys.stderr, flush=True)
        return previously_stuck
    stuck = {
        (machine["metadata"]["namespace"], machine["metadata"]["name"])
        for machine in json.loads(result.stdout)["items"]
        if "deletionTimestamp" not in machine["metadata"]
        and any(
            condition["reason"] == "ObjectDoesNotExist" for condition in machine.get("status", {}).get("conditions", [])
        )
    }
    for namespace, name in stuck & previously_stuck:
        print(f"deleting stuck Machine {name}", file=sys.stderr, flush=True)
        cluster.try_kubectl("delete", "machine", name, f"--namespace={namespace}", "--wait=false")
        # The Machine has no etcd member, and its hook would wait for a control plane that may be uninitialized.
        cluster.try_kubectl("annotate", "machine", name, f"--namespace={namespace}", f"{ETCD_HOOK}-")
    return stuck - previously_stuck


def measure_lifecycle(harness: Harness, implementation: str, cluster_count: int) -> list[Metrics]:
    """Runs fleet_bench.py on a new management cluster, and returns the metrics of each phase."""
    with harness.run_cluster(implementation, f"{implementation}-{cluster_count}") as (cluster, pids):
        command = [
            sys.executable, str(Path(__file__).with_name("fleet_bench.py")), f"--kubeconfig={cluster.kubeconfig}",
            f"--clusters={cluster_count}", f"--apiserver-pid={cluster.processes['kube-apiserver'].pid}",
            *(f"--pid={pid}" for pid in pids), f"--idle-seconds={harness.options.idle_seconds}", "--timeout=3600",
        ]
        is_overloaded = implementation == "upstream" and cluster_count > UPSTREAM_OVERLOAD_THRESHOLD
        with ThreadPoolExecutor() as executor:
            benchmark = executor.submit(subprocess.check_output, command, text=True)
            stuck: MachineKeys = set()
            while is_overloaded and wait([benchmark], timeout=30).not_done:
                stuck = delete_stuck_machines(cluster, stuck)
        lines = benchmark.result().splitlines()
        (cluster.directory / "metrics").write_text(cluster.run_kubectl("get", "--raw", "/metrics"))
    print(*(f"{implementation} {line}" for line in lines), sep="\n", file=sys.stderr, flush=True)
    return [json.loads(line) for line in lines]


def aggregate_phases(phases: list[Metrics]) -> Metrics:
    active_phases = [phase for phase in phases if phase["phase"] != "idle"]
    totals = {}
    for label, key, is_summed in ROWS:
        values = [phase[key] for phase in active_phases]
        totals[label] = sum(values) if is_summed else max(values)
    totals["API writes while idle"] = sum(phase["api_writes"] for phase in phases if phase["phase"] == "idle")
    return totals


def print_table(cluster_count: int, results: dict[str, Metrics]) -> None:
    """Prints one column for each implementation in `results`, and their ratio if both are present."""
    is_comparison = results.keys() == {"capyard", "upstream"}
    header = ["1 cluster" if cluster_count == 1 else f"{cluster_count} clusters", *results]
    if is_comparison:
        header.append("Ratio")
    print_row(header, is_header=True)
    for label in next(iter(results.values())):
        row = [label, *(metrics[label] for metrics in results.values())]
        if is_comparison:
            capyard_value = results["capyard"][label]
            upstream_value = results["upstream"][label]
            row.append(f"1/{upstream_value / capyard_value:.2f}" if capyard_value and upstream_value else "")
        print_row(row)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, nargs="+", default=[1, 10, 50])
    parser.add_argument("--only", choices=["capyard", "upstream"])
    parser.add_argument("--idle-seconds", type=float, default=60)
    harness = Harness(parser)
    implementations = [harness.options.only] if harness.options.only else ["capyard", "upstream"]
    for cluster_count in harness.options.clusters:
        results = {name: aggregate_phases(measure_lifecycle(harness, name, cluster_count)) for name in implementations}
        print_table(cluster_count, results)


if __name__ == "__main__":
    main()
