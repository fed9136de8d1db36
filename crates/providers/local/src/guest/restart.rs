//! Handles every boot after the first: starts the enabled units, and runs no user data.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use jiff::Timestamp;

use super::RESTARTING_PATH;
use super::first_boot::load_firewall_rules;
use super::unit::list_enabled_units;
use crate::system::command::{build_isolated_command, run_command};
use crate::system::containerd::wait_for_containerd;

const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
/// After this time the machine counts as running even with no contact to its API server, so health
/// checks resume.
const REJOIN_TIMEOUT: Duration = Duration::from_mins(5);

/// Runs the `restart` role.
pub(crate) fn restore_services() -> Result<()> {
    let boot_time = Timestamp::now();
    let outcome = start_units().and_then(|()| wait_for_lease_renewal(boot_time));
    fs::remove_file(Path::new("/").join(RESTARTING_PATH))?;
    outcome
}

fn start_units() -> Result<()> {
    load_firewall_rules()?;
    run_command(build_isolated_command("systemctl").args(["start", "containerd"]))?;
    // Ignore a timeout: a kubelet that starts before containerd exits and is restarted.
    let _ = wait_for_containerd(|| build_isolated_command("ctr"));
    let mut unit_names = list_enabled_units()?;
    unit_names.insert("kubelet.service".into());
    // Start the units in parallel, so that one that fails or blocks does not delay the others.
    for name in unit_names {
        let mut systemctl = build_isolated_command("systemctl")
            .args(["start", &name])
            .spawn()?;
        std::thread::spawn(move || systemctl.wait());
    }
    Ok(())
}

/// Waits until the kubelet renews its Lease after `boot_time`, which shows that both it and the API
/// server are running. The Node's conditions may predate the reboot.
fn wait_for_lease_renewal(boot_time: Timestamp) -> Result<()> {
    if !Path::new(KUBELET_KUBECONFIG).exists() {
        return Ok(());
    }
    let deadline = Instant::now() + REJOIN_TIMEOUT;
    while !read_lease_renew_time().is_ok_and(|renew_time| renew_time >= boot_time) {
        ensure!(
            Instant::now() < deadline,
            "the kubelet did not renew its Lease within {REJOIN_TIMEOUT:?}"
        );
        std::thread::sleep(Duration::from_secs(2));
    }
    Ok(())
}

fn read_lease_renew_time() -> Result<Timestamp> {
    let run_kubectl = |arguments: &[&str]| {
        run_command(
            build_isolated_command("kubectl")
                .args(["--kubeconfig", KUBELET_KUBECONFIG, "--request-timeout=5s"])
                .args(arguments),
        )
    };
    let user = run_kubectl(&[
        "auth",
        "whoami",
        "--output=jsonpath={.status.userInfo.username}",
    ])?;
    let node_name = user
        .strip_prefix("system:node:")
        .context("the kubelet does not authenticate as a Node")?;
    let output = "--output=jsonpath={.spec.renewTime}";
    Ok(run_kubectl(&[
        "get",
        "lease",
        node_name,
        "--namespace=kube-node-lease",
        output,
    ])?
    .parse()?)
}
