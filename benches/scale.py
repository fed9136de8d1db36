#!/usr/bin/env python3
"""Measures capyard with a large fleet: growth, manager restarts, unreachable clusters, and cluster churn."""

import argparse
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from fleet_bench import ApiClient, Fleet, measure_phase, read_cpu_seconds
from harness import Harness, print_row
from management import ManagementCluster, fetch_text, read_memory_mib, read_rss_mib

PROVIDER_PROCESS = "capd-controller-manager"
TIMEOUT_SECONDS = 3600
# Longer than the status debounce delay and than the refresh interval of any query.
SETTLE_SECONDS = 30


def count_file_descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def read_metric(cluster: ManagementCluster, name: str) -> int:
    """Returns the sum of all series of the metric `name`, or 0 if the manager does not respond."""
    text = fetch_text(f"{cluster.health_urls['capyard']}/metrics") or ""
    return sum(map(int, re.findall(rf"^{name}\S* (\d+)$", text, re.MULTILINE)))


def measure_growth(cluster: ManagementCluster, api: ApiClient, cluster_count: int, step: int) -> None:
    """Adds `step` clusters at a time, in a new namespace. Restarts the manager after the first and the last step."""
    restart_rows: list[list[float]] = []
    print_row([
        "Clusters", "Step, s", "Step CPU, s", "Peak RSS, MiB", "Idle, % of a core", "Idle writes", "Descriptors",
        "kube-apiserver, MiB", "etcd, MiB", "Provider, MiB", "Provider idle, %",
    ], is_header=True)
    for size in range(step, cluster_count + 1, step):
        pids = [cluster.processes[name].pid for name in ("capyard", "kube-apiserver", "etcd", PROVIDER_PROCESS)]
        creation = measure_phase(api, pids[:1], Fleet(api, step, TIMEOUT_SECONDS).create, SETTLE_SECONDS)
        provider_cpu_before = read_cpu_seconds(pids[-1:])
        idle = measure_phase(api, pids[:1], partial(time.sleep, SETTLE_SECONDS), 0)
        print_row([
            size, creation["wall_seconds"], creation["cpu_seconds"], creation["peak_rss_mib"],
            100 * idle["cpu_seconds"] / SETTLE_SECONDS, idle["api_writes"], count_file_descriptors(pids[0]),
            *map(read_rss_mib, pids[1:]), 100 * (read_cpu_seconds(pids[-1:]) - provider_cpu_before) / SETTLE_SECONDS,
        ])
        if size == step or size + step > cluster_count:
            restart_rows.append([size, *measure_restart(cluster, api)])
            print(f"restart: {restart_rows[-1]}", file=sys.stderr, flush=True)
    print()
    print_row(["Restart with", "Recovery, s", "Reconciles", "CPU, s", "Peak RSS, MiB", "API writes"], is_header=True)
    for row in restart_rows:
        print_row(row)


def measure_restart(cluster: ManagementCluster, api: ApiClient) -> list[float]:
    """Restarts the manager. Recovery ends at the last reconcile before `SETTLE_SECONDS` without one."""
    counts_before = api.count_other_requests()
    started_at = time.monotonic()
    pid = cluster.restart_process("capyard").pid
    reconcile_count = 0
    last_reconcile_at = started_at
    while reconcile_count == 0 or time.monotonic() - last_reconcile_at < SETTLE_SECONDS:
        if cluster.processes["capyard"].poll() is not None:
            sys.exit("the manager exited after its restart")
        current_count = read_metric(cluster, "capyard_reconciles_total")
        if current_count != reconcile_count:
            reconcile_count = current_count
            last_reconcile_at = time.monotonic()
        time.sleep(0.2)
    write_count = api.count_other_requests()["writes"] - counts_before["writes"]
    peak_rss_mib = read_memory_mib(f"{pid}/status", "VmHWM")
    return [last_reconcile_at - started_at, reconcile_count, read_cpu_seconds([pid]), peak_rss_mib, write_count]


def drop_responses(cluster: ManagementCluster, fleet: Fleet) -> None:
    """Drops all packets from the API servers of `fleet`. Unlike a refused connection, every request times out."""
    clusters = cluster.get_object("clusters", "-n", fleet.namespace)["items"]
    drop_rules = [f"add pref 1 sport {item['spec']['controlPlaneEndpoint']['port']} blackhole" for item in clusters]
    for rule in ("add pref 2 lookup local", "del pref 0", *drop_rules):
        subprocess.run(["ip", "rule", *rule.split()], check=True)


def measure_outage(cluster: ManagementCluster, api: ApiClient, cluster_count: int) -> None:
    """Upgrades 90% of the clusters twice. In the second run, the rest are unreachable and also get a new version."""
    unreachable = Fleet(api, cluster_count // 10, TIMEOUT_SECONDS)
    reachable = Fleet(api, cluster_count - cluster_count // 10, TIMEOUT_SECONDS)
    unreachable.create()
    reachable.create()
    time.sleep(SETTLE_SECONDS)

    def measure_upgrade(label: str, version: str) -> None:
        pids = [cluster.processes["capyard"].pid]
        metrics = measure_phase(api, pids, partial(reachable.upgrade, version), SETTLE_SECONDS)
        print_row([label, metrics["wall_seconds"], metrics["cpu_seconds"], metrics["api_writes"]])

    print_row(["Upgrade of nine tenths", "Wall time, s", "CPU, s", "API writes"], is_header=True)
    measure_upgrade("All are reachable", "v1.33.1")
    drop_responses(cluster, unreachable)
    unreachable.send_to_all("PATCH", "KubeadmControlPlane", {"spec": {"version": "v1.33.2"}})
    measure_upgrade("A tenth is unreachable", "v1.33.2")


def run_soak_test(cluster: ManagementCluster, api: ApiClient, cluster_count: int, minutes: float) -> None:
    """Repeatedly creates and deletes clusters, each time in a new namespace. Prints a row after each deletion."""
    pid = cluster.processes["capyard"].pid
    started_at = time.monotonic()
    print_row(["Minute", "Clusters so far", "RSS, MiB", "Descriptors", "Tasks"], is_header=True)
    created_count = 0
    while time.monotonic() - started_at < 60 * minutes:
        fleet = Fleet(api, cluster_count, TIMEOUT_SECONDS)
        fleet.create()
        fleet.delete()
        api.send_request("DELETE", f"/api/v1/namespaces/{fleet.namespace}")
        created_count += cluster_count
        time.sleep(SETTLE_SECONDS)
        task_count = read_metric(cluster, "capyard_tasks")
        elapsed_minutes = (time.monotonic() - started_at) / 60
        print_row([elapsed_minutes, created_count, read_rss_mib(pid), count_file_descriptors(pid), task_count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=["grow", "outage", "soak"])
    parser.add_argument("--clusters", type=int, default=100)
    parser.add_argument("--step", type=int, default=100, help="the number of clusters that `grow` adds per step")
    parser.add_argument("--minutes", type=float, default=30, help="the duration of `soak`")
    harness = Harness(parser)
    scenario = harness.options.scenario
    cluster_count = harness.options.clusters
    with harness.run_cluster("capyard", f"{scenario}-{cluster_count}") as (cluster, _):
        api = ApiClient(cluster.kubeconfig)
        if scenario == "outage":
            measure_outage(cluster, api, cluster_count)
        elif scenario == "soak":
            run_soak_test(cluster, api, cluster_count, harness.options.minutes)
        else:
            measure_growth(cluster, api, cluster_count, min(harness.options.step, cluster_count))


if __name__ == "__main__":
    main()
