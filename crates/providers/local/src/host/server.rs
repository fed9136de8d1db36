//! The helper's socket server. It accepts one user and root, and exits when it is idle and that
//! user has no network.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::socket::{getsockopt, setsockopt, sockopt};
use nix::sys::stat::{Mode, umask};
use nix::sys::time::TimeVal;
use serde_json::{Value, json};

use crate::host::records::{Machine, Network};
use crate::host::{image, machine, network};
use crate::protocol::{
    HELPER_REVISION, MachineSpec, NetworkListing, NetworkSpec, Request, socket_name,
};
use crate::system::command::build_role_command;
use crate::system::process::{notify_ready, start_daemon};
use crate::system::{cgroup, store};

const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_REQUEST_BYTES: u64 = 8 << 20;

/// Starts the helper daemon for the user `uid`, and waits until it is listening.
pub(crate) fn start_helper(uid: u32) -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the helper must be started as root"
    );
    start_daemon(
        build_role_command("helper").arg(uid.to_string()),
        &store::ensure_directory("")?.join("helper.log"),
    )
}

/// Runs the `helper` role. Returns immediately if another helper already listens on the socket.
pub(crate) fn run_helper(uid: u32) -> Result<()> {
    nix::unistd::setsid()?;
    cgroup::leave_systemd_unit();
    umask(Mode::from_bits_truncate(0o022));
    let listener = match UnixListener::bind_addr(&SocketAddr::from_abstract_name(socket_name(uid))?)
    {
        Err(error) if error.kind() == ErrorKind::AddrInUse => return notify_ready(),
        listener => listener?,
    };
    setsockopt(
        &listener,
        sockopt::ReceiveTimeout,
        &TimeVal::new(IDLE_TIMEOUT.as_secs().try_into()?, 0),
    )?;
    notify_ready()?;

    let connection_counter = Arc::new(());
    loop {
        match listener.accept() {
            Ok((stream, _)) => {
                let connection_guard = connection_counter.clone();
                thread::spawn(move || {
                    let _ = handle_connection(&stream, uid);
                    drop(connection_guard);
                });
            }
            Err(_) if Arc::strong_count(&connection_counter) == 1 && !has_networks(uid) => {
                return Ok(());
            }
            Err(_) => {}
        }
    }
}

fn has_networks(uid: u32) -> bool {
    Network::list_all().is_ok_and(|networks| {
        networks
            .iter()
            .any(|network| network.user == uid && network.is_in_current_namespace())
    })
}

fn handle_connection(mut stream: &UnixStream, uid: u32) -> Result<()> {
    let peer_uid = getsockopt(stream, sockopt::PeerCredentials)?.uid();
    stream.set_read_timeout(None)?;
    let response = if peer_uid == uid || peer_uid == 0 {
        let mut line = String::new();
        if BufReader::new(stream.take(MAX_REQUEST_BYTES)).read_line(&mut line)? == 0 {
            return Ok(());
        }
        // Omit the parser's error, which could quote the user data.
        let request = serde_json::from_str(&line)
            .map_err(|_| "the helper cannot parse this request".to_owned());
        request
            .and_then(|request| handle_request(request, uid).map_err(|error| format!("{error:#}")))
    } else {
        Err(format!("this helper serves user {uid} only"))
    };
    Ok(writeln!(stream, "{}", json!(response))?)
}

/// Returns the network that `request` affects, if it exists.
fn find_request_network(request: &Request) -> Result<Option<Network>> {
    match request {
        Request::Network(id)
        | Request::RemoveNetwork(id)
        | Request::LoadImage(id, _)
        | Request::EnsureNetwork(NetworkSpec { id, .. }, _)
        | Request::Launch(MachineSpec { network: id, .. }, _) => Network::load(id),
        Request::Machine(id)
        | Request::Restart(id)
        | Request::Attach(id, _)
        | Request::RemoveMachine(id)
        | Request::ReadLog(id, ..) => {
            Machine::load(id)?.map_or(Ok(None), |machine| Network::load(&machine.network))
        }
        Request::List | Request::RemoveUnusedImages | Request::Revision => Ok(None),
    }
}

fn handle_request(request: Request, uid: u32) -> Result<Value> {
    if let Some(network) = find_request_network(&request)? {
        ensure!(
            uid == 0 || uid == network.user,
            "this cluster belongs to user {}",
            network.user
        );
    }
    Ok(match request {
        Request::Network(id) => json!(
            Network::load(&id)?
                .map(|network| network.get_state())
                .transpose()?
        ),
        Request::EnsureNetwork(spec, programs) => {
            json!(network::ensure_network(spec, &programs, uid)?)
        }
        Request::RemoveNetwork(id) => json!(network::remove_network(&id)?),
        Request::Machine(id) => json!(machine::get_state(&id)?),
        Request::Launch(spec, programs) => json!(machine::launch_machine(&spec, &programs)?),
        Request::Restart(id) => json!(machine::restart_machine(&id)?),
        Request::Attach(id, is_attached) => json!(machine::set_machine_attached(&id, is_attached)?),
        Request::RemoveMachine(id) => json!(machine::remove_machine(&id)?),
        Request::List => json!(list_networks(uid)?),
        Request::ReadLog(id, name, offset) => json!(machine::read_log(&id, &name, offset)?),
        Request::LoadImage(network, archive) => json!(machine::load_image(&network, &archive)?),
        Request::RemoveUnusedImages => json!(image::remove_unused_images()?),
        Request::Revision => json!(HELPER_REVISION),
    })
}

fn list_networks(uid: u32) -> Result<Vec<NetworkListing>> {
    let visible_networks = Network::list_all()?
        .into_iter()
        .filter(|network| uid == 0 || network.user == uid);
    visible_networks
        .map(|network| {
            let machines = network
                .list_machines()?
                .into_iter()
                .filter_map(|machine| machine.get_state().transpose());
            Ok(NetworkListing {
                machines: machines.collect::<Result<_>>()?,
                network: network.get_state()?,
            })
        })
        .collect()
}
