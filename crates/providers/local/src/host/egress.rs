//! Outbound NAT for a cluster's network. Each change to the host is reverted when the network is
//! removed.

use std::path::{Path, PathBuf};

use anyhow::Result;
use capyard_binary_cache::ProgramPaths;
use fs_err as fs;
use nix::net::if_::if_nameindex;
use serde::{Deserialize, Serialize};

use crate::host::firewall;
use crate::host::netlink::set_sysctl;
use crate::host::records::{LINK_PREFIX, Network};
use crate::system::command::run_command;
use crate::system::store;

const FORWARDING_SYSCTL: &str = "ipv4/ip_forward";
/// The kernel resets this sysctl whenever forwarding is enabled or disabled.
const REDIRECTS_SYSCTL: &str = "ipv4/conf/all/accept_redirects";

/// The host's link indexes and `accept_redirects` value before capyard enabled forwarding.
#[derive(Serialize, Deserialize)]
struct OriginalHostState {
    links: Vec<u32>,
    redirects: String,
}

pub(super) fn enable_egress(network: &Network, programs: &ProgramPaths) -> Result<()> {
    // Copy the firewall tools, so that the network can be removed after the user's cache is
    // deleted.
    let tools_directory = get_tools_directory(network)?;
    // An old copy can remain: `disable_egress` is skipped if the network namespace has changed, as
    // after a container restart.
    store::ignore_not_found(fs::remove_dir_all(&tools_directory))?;
    firewall::install_tools(programs, &tools_directory)?;
    let marker_file = get_forwarding_marker(network)?;
    if read_sysctl(FORWARDING_SYSCTL)? == "0" {
        let links = list_other_links()?
            .into_iter()
            .map(|(index, _)| index)
            .collect();
        store::write_json(
            &marker_file,
            &OriginalHostState {
                links,
                redirects: read_sysctl(REDIRECTS_SYSCTL)?,
            },
        )?;
    }
    run_command(
        firewall::build_command(&tools_directory, "nft")?
            .arg(build_rules(network, store::read_json(&marker_file)?)),
    )?;
    // Docker and ufw set the FORWARD policy to DROP, so the traffic must also be accepted in that
    // chain.
    if run_command(firewall::build_command(&tools_directory, "iptables")?.args(["-S", "FORWARD"]))
        .is_ok_and(|rules| rules.contains("-P FORWARD DROP"))
    {
        edit_forward_chain(&tools_directory, "-I", &network.link_name())?;
    }
    if marker_file.exists() {
        set_sysctl(FORWARDING_SYSCTL, "1")
    } else {
        Ok(())
    }
}

/// Builds the nftables rules: masquerade outbound traffic and drop new inbound connections. If
/// forwarding was originally disabled, also drop traffic between the host's other links.
fn build_rules(network: &Network, original_state: Option<OriginalHostState>) -> String {
    let subnet = network.subnet;
    let link = network.link_name();
    let table = get_table_name(network);
    let links = original_state.map(|original| {
        original
            .links
            .iter()
            .map(u32::to_string)
            .collect::<Vec<_>>()
            .join(", ")
    });
    let no_routing_rule = links
        .map(|links| format!("iif {{ {links} }} oif {{ {links} }} drop"))
        .unwrap_or_default();
    format!(
        r#"table ip {table} {{
            chain postrouting {{
                type nat hook postrouting priority srcnat
                ip saddr {subnet} oifname != "{link}" masquerade
            }}
            chain forward {{
                type filter hook forward priority filter
                oifname "{link}" ct state != {{ established, related }} drop
                {no_routing_rule}
            }}
        }}"#
    )
}

pub(super) fn disable_egress(network: &Network) -> Result<()> {
    let is_other_egress_network = |other: &Network| {
        other.spec.egress
            && other.host_namespace_id == network.host_namespace_id
            && other.spec.id != network.spec.id
    };
    let marker_file = get_forwarding_marker(network)?;
    if let Some(original_state) = store::read_json::<OriginalHostState>(&marker_file)?
        && !Network::list_all()?.iter().any(is_other_egress_network)
    {
        // Keep forwarding enabled if a new bridge exists, because Docker or libvirt may now depend
        // on it.
        let is_new_bridge = |(index, name): &(u32, String)| {
            !original_state.links.contains(index)
                && Path::new("/sys/class/net")
                    .join(name)
                    .join("bridge")
                    .exists()
        };
        if !list_other_links()?.iter().any(is_new_bridge) {
            set_sysctl(FORWARDING_SYSCTL, "0")?;
            set_sysctl(REDIRECTS_SYSCTL, &original_state.redirects)?;
        }
        fs::remove_file(marker_file)?;
    }
    let tools_directory = get_tools_directory(network)?;
    if tools_directory.exists() {
        // Ignore errors: the rules are absent after a host reboot, or if `enable_egress` failed
        // early.
        let _ = firewall::build_command(&tools_directory, "nft").and_then(|mut nft| {
            run_command(nft.args(["delete", "table", "ip", &get_table_name(network)]))
        });
        let _ = edit_forward_chain(&tools_directory, "-D", &network.link_name());
        fs::remove_dir_all(tools_directory)?;
    }
    Ok(())
}

fn read_sysctl(name: &str) -> Result<String> {
    Ok(fs::read_to_string(format!("/proc/sys/net/{name}"))?
        .trim()
        .into())
}

/// Returns the index and name of each link that does not belong to a cluster.
fn list_other_links() -> Result<Vec<(u32, String)>> {
    let links = if_nameindex()?;
    let links = links
        .iter()
        .map(|link| (link.index(), link.name().to_string_lossy().into_owned()));
    Ok(links
        .filter(|(_, name)| !name.starts_with(LINK_PREFIX))
        .collect())
}

fn edit_forward_chain(tools_directory: &Path, operation: &str, link: &str) -> Result<()> {
    let reply_rule = [
        "-o",
        link,
        "-m",
        "conntrack",
        "--ctstate",
        "RELATED,ESTABLISHED",
    ];
    for rule in [&["-i", link][..], &reply_rule] {
        run_command(
            firewall::build_command(tools_directory, "iptables")?
                .args([operation, "FORWARD"])
                .args(rule)
                .args(["-j", "ACCEPT"]),
        )?;
    }
    Ok(())
}

fn get_tools_directory(network: &Network) -> Result<PathBuf> {
    Ok(network.directory()?.join("firewall"))
}

fn get_table_name(network: &Network) -> String {
    format!("capyard_{}", network.spec.id)
}

/// Returns the path of the marker file that exists while forwarding is enabled only because of
/// capyard.
fn get_forwarding_marker(network: &Network) -> Result<PathBuf> {
    Ok(
        store::ensure_changes_directory()?
            .join(format!("forwarding-{}", network.host_namespace_id)),
    )
}
