//! Starts and stops a network's hub, which is a network namespace with a bridge, and connects
//! machines to it.

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use rustix::process::Signal;

use crate::host::egress;
use crate::host::netlink::{open_current_namespace, run_in_namespace, set_sysctl};
use crate::host::records::Network;
use crate::system::command::build_role_command;
use crate::system::process::{Process, start_daemon};

const BRIDGE: &str = "br0";

impl Network {
    /// Connects a running machine to the hub's bridge with a veth pair, and configures its routes.
    pub(super) fn connect_machine(&self, number: u8, machine: &Process) -> Result<()> {
        let address = self.get_address(number);
        let machine_namespace = machine.open_namespace("net")?;
        // The old link may remain: open sockets keep an exited hub's namespace and veth pairs alive
        // for some time.
        run_in_namespace(&machine_namespace, async |machine| {
            machine.remove_link("eth0").await
        })?;
        run_in_namespace(
            &self.get_hub_process()?.open_namespace("net")?,
            async |hub| {
                hub.add_veth_pair(
                    BRIDGE,
                    &format!("m{number}"),
                    &machine_namespace,
                    "eth0",
                    address.addr(),
                )
                .await?;
                match self.get_pod_cidr(number).filter(|_| self.spec.routes_pods) {
                    Some(pods) => hub.set_route(pods, Some(address.addr())).await,
                    None => Ok(()),
                }
            },
        )?;
        run_in_namespace(&machine_namespace, async |machine| {
            machine.set_link_up("eth0", Some(address)).await?;
            machine
                .set_route(Ipv4Net::default(), Some(self.get_address(1).addr()))
                .await?;
            set_sysctl("ipv4/ip_forward", "1")
        })
    }

    fn get_hub_process(&self) -> Result<Process> {
        Process::load_running_process(&self.directory()?)?
            .context("the cluster's load balancer is not running")
    }

    pub(super) fn start_hub(&self) -> Result<()> {
        let directory = self.directory()?;
        let host_namespace = open_current_namespace()?;
        start_daemon(
            build_role_command("hub").arg(&directory),
            &directory.join("log"),
        )?;
        run_in_namespace(
            &self.get_hub_process()?.open_namespace("net")?,
            async |hub| {
                hub.set_link_up("lo", None).await?;
                hub.add_bridge(BRIDGE, self.get_address(1).addr()).await?;
                hub.set_link_up(BRIDGE, Some(self.get_address(1))).await?;
                // Disable ICMP redirects, which the kernel would send because packets leave through the
                // bridge that they arrived on.
                for (name, value) in [
                    ("ip_forward", "1"),
                    ("conf/all/send_redirects", "0"),
                    ("conf/br0/send_redirects", "0"),
                ] {
                    set_sysctl(&format!("ipv4/{name}"), value)?;
                }
                hub.set_route(self.spec.pods, None).await?;
                hub.set_route(self.spec.services, None).await?;
                hub.set_route(
                    Ipv4Net::default(),
                    self.spec.egress.then(|| self.get_address(2).addr()),
                )
                .await?;
                hub.add_veth_pair(
                    BRIDGE,
                    "host",
                    &host_namespace,
                    &self.link_name(),
                    self.get_address(2).addr(),
                )
                .await
            },
        )?;
        run_in_namespace(&host_namespace, async |host| {
            host.set_link_up(&self.link_name(), Some(self.get_address(2)))
                .await
        })
    }

    pub(super) fn stop_hub(&self) -> Result<()> {
        if self.is_in_current_namespace() {
            egress::disable_egress(self)?;
            // Remove the link now, because the kernel removes it only asynchronously after the hub
            // exits.
            run_in_namespace(&open_current_namespace()?, async |host| {
                host.remove_link(&self.link_name()).await
            })?;
        }
        Process::load_running_process(&self.directory()?)?
            .map_or(Ok(()), |hub| hub.terminate(Signal::KILL))
    }
}
