//! The finding codes that several crates raise.

crate::declare_codes! {
    /// A machine's bootstrap commands failed.
    ///
    /// The message has the command's last lines, or the errors of the component that made kubeadm
    /// fail, with tokens and keys redacted. Correct or revert the machine's configuration, and the
    /// machine is replaced. To retry the same configuration, run `capyard replace MACHINE`.
    BOOTSTRAP_FAILED = "bootstrap-failed", Terminal;

    /// A binary that a machine needs failed to download, or did not match its checksum.
    ///
    /// Run `capyard fetch --kubernetes VERSION` to see the download's error. On an offline host,
    /// set `CAPYARD_PROGRAMS`. For kOps the download is nodeup's hash file, which is next to
    /// nodeup.
    DOWNLOAD_FAILED = "download-failed", Terminal;

    /// A transient error persists.
    ///
    /// capyard retries with exponential backoff. The message has the last error.
    KEEPS_FAILING = "keeps-failing", Transient;

    /// A local machine's processes have exited.
    ///
    /// It is restarted only with its whole cluster, [after a reboot of the
    /// host](providers/local.md#host-reboot). Run `capyard replace MACHINE`.
    MACHINE_STOPPED = "machine-stopped", Terminal;

    /// A Node is waiting for a cloud controller manager, and none is running.
    ///
    /// With `cloud-provider: external`, a Node has no provider ID and is unschedulable until that
    /// controller initializes it. Install your provider's cloud controller manager in the cluster.
    /// While one of its pods is starting, this blocker is delayed by five minutes.
    NO_CLOUD_CONTROLLER = "no-cloud-controller", Terminal;

    /// A Node has no pod network.
    ///
    /// Kubernetes includes no CNI. Add a ClusterResourceSet with one, or install one manually, and
    /// run `up` again. If the Node has a host-network pod that may be installing a CNI, this
    /// blocker is delayed by five minutes.
    NO_CNI = "no-cni", Terminal;

    /// A control-plane host, or a kOps cluster's API server, has no routable address.
    ///
    /// The message lists each rejected address with the reason. Assign an address from an IPPool
    /// through a data template, or by DHCP during inspection, and then replace the machine. For
    /// kOps, [annotate its Cluster](distributions/kops.md#the-apis-addresses).
    NO_USABLE_ADDRESS = "no-usable-address", Transient;

    /// No Node has registered within 10 minutes of a control-plane machine's start, or 20 minutes of a Metal3 host's.
    ///
    /// Read the machine's console, and revert any recently changed setting. On Metal3, if the Node
    /// has registered with another name and address, label it `metal3.io/uuid` with the host's UID.
    NODE_MISSING = "node-missing", Transient;

    /// The management cluster is down or unreachable.
    ///
    /// Its workload clusters keep running, without remediation. `capyard plane start` starts the
    /// embedded management cluster. A manager that cannot reach its API server reports this in its
    /// log and at `/readyz`.
    PLANE_UNREADY = "plane-unready", Terminal;

    /// A provider reports a terminal failure, or its server did not start.
    ///
    /// For a third-party provider, the message is its `failureMessage`. A condition with the
    /// severity Error is reported as `keeps-failing`.
    PROVIDER_FAILED = "provider-failed", Terminal;

    /// Removing a control-plane machine would leave etcd without a majority of healthy members.
    ///
    /// capyard blocks the removal. Recover or delete the unhealthy control-plane Machines first.
    ///
    /// For the same reason, admission rejects the removal of the control plane's pre-terminate hook
    /// from a deleted Machine. If you have removed its etcd member manually, first add the
    /// annotation `capyard.io/member-removed` to the Machine.
    QUORUM_AT_RISK = "quorum-at-risk", Terminal;

    /// Half or more of the control-plane machines are down, so etcd and the API server have stopped.
    ///
    /// Only a quorum can change etcd's members, so capyard cannot replace any. If the failed
    /// machines can be started again, do that. Otherwise force a new one-member cluster on a
    /// surviving machine. Writes that it had not received are lost. With kubeadm:
    ///
    /// 1. Run `capyard pause NAME`. Make sure that the failed machines stay powered off.
    /// 2. On the survivor, copy `/var/lib/etcd` to a backup location.
    /// 3. In its `/etc/kubernetes/manifests/etcd.yaml`, add `- --force-new-cluster` below `- etcd`.
    ///    The kubelet restarts etcd.
    /// 4. When the API server answers, remove that line, or each restart of etcd would drop the
    ///    other members.
    /// 5. Run `capyard resume NAME`, and `capyard replace MACHINE` for each other control-plane
    ///    machine. With a health check, the failed ones are replaced without that.
    ///
    /// With Talos, steps 2 to 4 are its own disaster recovery, which capyard's tests have not run:
    ///
    /// 1. `talosctl -n SURVIVOR cp /var/lib/etcd/member/snap/db .`
    /// 2. `talosctl -n SURVIVOR reset --graceful=false --reboot --system-labels-to-wipe=EPHEMERAL`
    /// 3. `talosctl -n SURVIVOR bootstrap --recover-from=./db --recover-skip-hash-check`
    ///
    /// With no survivor, create the cluster again, and restore its data from your own backup.
    QUORUM_LOST = "quorum-lost", Terminal;

    /// Two owners reference an object that can have only one.
    ///
    /// Each Cluster needs its own infrastructure object and its own control plane. Templates may be
    /// shared.
    REFERENCE_SHARED = "reference-shared", Terminal;

    /// A machine is unhealthy, but a limit blocks its remediation.
    ///
    /// Either the unhealthy machine count is outside the health check's `remediation.triggerIf`, or
    /// remediation has failed `remediation.maxRetry` consecutive times. Fix what makes the machines
    /// unhealthy. `capyard replace MACHINE` ignores both limits.
    REPAIR_HELD = "repair-held", Terminal;

    /// A Secret lacks a referenced key.
    ///
    /// Add the key, or correct the reference.
    SECRET_KEY_MISSING = "secret-key-missing", Outage;

    /// A file is not a manifest, and is skipped.
    ///
    /// capyard does not build kustomizations. To check one, run `kubectl kustomize DIRECTORY |
    /// capyard check -f -`.
    SKIPPED = "skipped", Terminal;

    /// Two Kubernetes versions violate the version skew policy.
    ///
    /// A worker may be up to three minor versions older than its control plane, and never newer. A
    /// control plane is upgraded one minor version at a time. kubeadm can join only a worker of the
    /// control plane's minor version. Each Talos release supports six minor versions of Kubernetes.
    ///
    /// A cluster with a class can upgrade across several minor versions through the class's
    /// `kubernetesVersions`. It accepts no new version until the previous upgrade is complete. A
    /// worker group's pinned `version` can be raised up to the control plane's, and removed only
    /// while it equals `spec.topology.version`.
    ///
    /// A control plane cannot be downgraded to an older minor version, except to revert an upgrade
    /// while one of its machines still runs that version.
    VERSION_SKEW = "version-skew", Terminal;
}
