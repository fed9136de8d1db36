//! Launches, restarts and removes machines.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use capyard_binary_cache::ProgramPaths;
use fs_err as fs;
use serde_json::json;

use crate::guest::{self, BootstrapResult, Metadata};
use crate::host::records::{Machine, Network, machine_directory};
use crate::host::{image, namespaces, root};
use crate::protocol::{MachineSpec, MachineState, OwnerId};
use crate::system::store::ignore_not_found;
use crate::system::{BootPlan, cgroup, store};

/// Takes one of 16 locks, selected by the first digit of `id`. Machines can then be created
/// concurrently without leaving a lock file for each.
fn lock_machine(id: &OwnerId) -> Result<std::fs::File> {
    store::acquire_lock(&format!("machines-{}", &id.to_string()[..1]))
}

pub(super) fn get_state(id: &OwnerId) -> Result<Option<MachineState>> {
    Machine::load(id)?.map_or(Ok(None), |machine| machine.get_state())
}

/// Creates and boots the machine, unless it exists. A partially created machine is removed first.
pub(super) fn launch_machine(spec: &MachineSpec, programs: &ProgramPaths) -> Result<()> {
    ensure!(
        spec.name.len() <= 63,
        "the name {} is too long for a host name, which has at most 63 characters",
        spec.name
    );
    let _lock = lock_machine(&spec.id)?;
    if get_state(&spec.id)?.is_some() {
        return Ok(());
    }
    remove_locked_machine(&spec.id)?;
    let directory = machine_directory(&spec.id)?;
    let machine = image::with_image(programs, |image| create_record(spec, &directory, image))?;

    let plan = root::prepare_root(
        &directory,
        &spec.id.to_string(),
        &spec.name,
        &machine.image,
        Some(&spec.private_directory),
    )?;
    let root = directory.join("root");
    let network = Network::load_required_record(&spec.network)?;
    image::link_containerd_store(&machine.image, &root)?;
    let peers = network.list_machines()?;
    image::share_kube_proxy_images(&machine.image, &root, &peers)?;
    image::inherit_coredns_aliases(&root, &peers)?;
    configure_network(&root, &machine, &network, spec.endpoint_name.as_deref())?;
    store::write_file(&root.join(guest::USER_DATA_PATH), &spec.user_data.0, 0o600)?;
    let process = namespaces::start_machine(&directory, &plan)?;
    {
        let _lock = store::acquire_lock("networks")?;
        network.connect_machine(machine.number, &process)?;
    }
    store::write_json(
        &root.join(guest::METADATA_PATH),
        &Metadata {
            id: spec.id.to_string(),
            hostname: spec.name.clone(),
            address: machine.address,
        },
    )
}

/// Boots a machine from its disk, with its recorded address, if [`Machine::schedule_restart`] has
/// marked it.
pub(super) fn restart_machine(id: &OwnerId) -> Result<()> {
    let _lock = lock_machine(id)?;
    let directory = machine_directory(id)?;
    let root = directory.join("root");
    let Some(machine) =
        Machine::load(id)?.filter(|_| root.join(guest::RESTART_PENDING_PATH).exists())
    else {
        return Ok(());
    };
    // An interrupted restart may have left a process.
    namespaces::stop_machine(&directory)?;
    // Without a bootstrap result the machine would run its user data again, and could initialize a
    // second cluster.
    if !root.join(guest::BOOTSTRAP_RESULT_PATH).exists() {
        let failure = Some("a restart of the host interrupted the bootstrap commands".into());
        store::write_json(
            &root.join(guest::BOOTSTRAP_RESULT_PATH),
            &BootstrapResult { failure },
        )?;
    }
    // On cgroup v1 the paths are below the helper's own cgroup, which differs from boot to boot.
    let plan = BootPlan {
        cgroups: cgroup::plan_cgroups(&id.to_string())?,
        ..BootPlan::load(&directory)?
    };
    let process = namespaces::start_machine(&directory, &plan)?;
    let _network_lock = store::acquire_lock("networks")?;
    Network::load_required_record(&machine.network)?.connect_machine(machine.number, &process)?;
    Ok(fs::rename(
        root.join(guest::RESTART_PENDING_PATH),
        root.join(guest::RESTARTING_PATH),
    )?)
}

fn create_record(spec: &MachineSpec, directory: &Path, image: PathBuf) -> Result<Machine> {
    let _lock = store::acquire_lock("networks")?;
    let mut network = Network::load_required_record(&spec.network)?;
    let number = network.allocate_host_number(spec.address)?;
    let machine = Machine {
        id: spec.id.clone(),
        network: spec.network.clone(),
        name: spec.name.clone(),
        address: network.get_address(number).addr(),
        number,
        image,
    };
    fs::create_dir(directory)?;
    store::write_json(&directory.join("record.json"), &machine)?;
    Ok(machine)
}

fn configure_network(
    root: &Path,
    machine: &Machine,
    network: &Network,
    endpoint_name: Option<&str>,
) -> Result<()> {
    let write_config =
        |path: &str, content: String| store::write_file(&root.join(path), content, 0o644);
    let balancer_entry = endpoint_name
        .map(|name| format!("{} {name}\n", network.get_address(1).addr()))
        .unwrap_or_default();
    write_config(
        "etc/hosts",
        format!(
            "127.0.0.1 localhost\n::1 localhost\n{} {}\n{balancer_entry}",
            machine.address, machine.name
        ),
    )?;
    // Use the hub's address. With a loopback nameserver, CoreDNS would forward queries to itself.
    write_config(
        "etc/resolv.conf",
        format!("nameserver {}\n", network.get_address(1).addr()),
    )?;
    if !network.spec.routes_pods {
        return Ok(());
    }
    // Use the `ptp` plugin. The `bridge` plugin needs br_netfilter, which also affects the host's
    // bridges.
    let machine_cidr = network
        .get_pod_cidr(machine.number)
        .context("the machine has no pod range")?;
    let cluster_cidr = network.spec.pods;
    let plugins = json!([
        { "type": "ptp", "ipam": { "type": "host-local", "ranges": [[{ "subnet": machine_cidr }]], "routes": [{ "dst": "0.0.0.0/0" }] } },
        { "type": "portmap", "capabilities": { "portMappings": true } },
    ]);
    write_config(
        "etc/cni/net.d/10-local.conflist",
        format!(
            "{:#}\n",
            json!({ "cniVersion": "0.4.0", "name": "local", "plugins": plugins })
        ),
    )?;
    let masquerade = format!(
        "type nat hook postrouting priority srcnat + 1; oifname eth0 ip saddr {machine_cidr} ip daddr != {cluster_cidr} masquerade;"
    );
    write_config(
        guest::FIREWALL_RULES_PATH,
        format!("table ip pods {{ chain postrouting {{ {masquerade} }}; }}\n"),
    )
}

pub(super) fn set_machine_attached(id: &OwnerId, is_attached: bool) -> Result<()> {
    let _lock = lock_machine(id)?;
    let backend_file = Machine::load(id)?
        .context("the machine does not exist")?
        .backend_file()?;
    if is_attached {
        fs::write(backend_file, "")?;
    } else {
        ignore_not_found(fs::remove_file(backend_file))?;
    }
    Ok(())
}

pub(super) fn remove_machine(id: &OwnerId) -> Result<()> {
    let _lock = lock_machine(id)?;
    remove_locked_machine(id)
}

fn remove_locked_machine(id: &OwnerId) -> Result<()> {
    if let Some(machine) = Machine::load(id)? {
        ignore_not_found(fs::remove_file(machine.backend_file()?))?;
    }
    namespaces::stop_machine(&machine_directory(id)?)?;
    store::remove_directory(&machine_directory(id)?)
}

/// Returns the complete lines of the log `name` after `offset`, limited to the last 4 MiB, and the
/// next offset.
pub(super) fn read_log(id: &OwnerId, name: &str, offset: u64) -> Result<(String, u64)> {
    const MAX_READ_BYTES: u64 = 4 << 20;
    let entries = fs::read_dir(machine_directory(id)?.join("root/var/log"))?.flatten();
    let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let logs: BTreeMap<_, _> = files
        .filter_map(|entry| {
            Some((
                entry.file_name().to_str()?.strip_suffix(".log")?.to_owned(),
                entry.path(),
            ))
        })
        .collect();
    let path = logs.get(name).with_context(|| {
        format!(
            "the machine has no log {name}; available logs: {}",
            Vec::from_iter(logs.keys().cloned()).join(", ")
        )
    })?;

    let mut file = fs::File::open(path)?;
    let mut bytes = Vec::new();
    let start = offset.max(file.metadata()?.len().saturating_sub(MAX_READ_BYTES));
    file.seek(SeekFrom::Start(start))?;
    file.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
    bytes.truncate(
        bytes
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |end| end + 1),
    );
    Ok((
        String::from_utf8_lossy(&bytes).into(),
        start + bytes.len() as u64,
    ))
}

/// Runs the `shell` role, which executes `command` in the machine `id`.
pub(crate) fn run_shell(id: &OwnerId, command: &[OsString]) -> Result<ExitCode> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "only root can enter a machine"
    );
    namespaces::enter_machine(&machine_directory(id)?, command)
}

pub(super) fn load_image(network: &OwnerId, archive: &Path) -> Result<()> {
    Network::load_required_record(network)?
        .list_machines()?
        .iter()
        .try_for_each(|machine| image::import_archive(machine, archive))
}
