//! Allocates and reserves the loopback ports of the management cluster.

use std::io;
use std::net::{Ipv4Addr, TcpListener};

use serde::{Deserialize, Serialize};
use tokio::net::TcpSocket;

pub(crate) const LOOPBACK_ADDRESS: &str = "127.0.0.1";

/// The listening ports. Each is reused while it is free, so that a copy of the kubeconfig keeps
/// working after a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ports {
    pub etcd: u16,
    pub api: u16,
    pub webhook: u16,
}

impl Ports {
    /// Binds the etcd and API server ports without listening, on Linux only. While the sockets are
    /// open, the kernel does not assign these ports as ephemeral ports, even while a server
    /// restarts. `SO_REUSEADDR` still lets the servers bind them.
    pub(crate) fn reserve(self) -> io::Result<Vec<TcpSocket>> {
        if !cfg!(target_os = "linux") {
            return Ok(Vec::new());
        }
        let mut sockets = Vec::new();
        for port in [self.etcd, self.api] {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(true)?;
            socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
            sockets.push(socket);
        }
        Ok(sockets)
    }

    /// Keeps each port that is free, and replaces any other with a newly allocated one.
    pub(crate) fn reuse_or_allocate_ports(self) -> io::Result<Self> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        // All three listeners are open at the same time, so the ports are distinct.
        let [etcd, api, webhook] =
            [self.etcd, self.api, self.webhook].map(|port| bind(port).or_else(|_| bind(0)));
        let get_port =
            |listener: io::Result<TcpListener>| Ok::<_, io::Error>(listener?.local_addr()?.port());
        Ok(Self {
            etcd: get_port(etcd)?,
            api: get_port(api)?,
            webhook: get_port(webhook)?,
        })
    }
}
