//! Configures links, addresses and routes in any network namespace.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::thread;

use anyhow::{Context, Result, anyhow};
use futures::TryStreamExt;
use ipnet::Ipv4Net;
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, setns};
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteType};
use rtnetlink::{Handle, LinkBridge, LinkUnspec, LinkVeth, RouteMessageBuilder};

pub(super) struct Netlink(Handle);

/// Runs `operation` on a thread in the network namespace `namespace`. Sysctls that it writes also
/// apply to that namespace.
pub(super) fn run_in_namespace<T: Send>(
    namespace: &File,
    operation: impl AsyncFnOnce(&Netlink) -> Result<T> + Send,
) -> Result<T> {
    let run_operation = || {
        setns(namespace, CloneFlags::CLONE_NEWNET).context("cannot enter a network namespace")?;
        tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?
            .block_on(async {
                let (connection, handle, _) = rtnetlink::new_connection()?;
                tokio::spawn(connection);
                operation(&Netlink(handle)).await
            })
    };
    thread::scope(|scope| scope.spawn(run_operation).join())
        .map_err(|_| anyhow!("the network configuration thread panicked"))?
}

pub(super) fn open_current_namespace() -> Result<File> {
    Ok(fs_err::File::open("/proc/self/ns/net")?.into_file())
}

/// Writes a sysctl below `/proc/sys/net`, such as `ipv4/ip_forward`.
pub(super) fn set_sysctl(name: &str, value: &str) -> Result<()> {
    Ok(fs_err::write(format!("/proc/sys/net/{name}"), value)?)
}

/// Derives a MAC address from `address`, so that ARP entries stay valid when another machine reuses
/// the IP address.
fn derive_mac_address(address: Ipv4Addr) -> Vec<u8> {
    [0x02, 0xca].into_iter().chain(address.octets()).collect()
}

fn get_link_index(link: &str) -> Result<u32> {
    if_nametoindex(link).with_context(|| format!("link {link} does not exist"))
}

impl Netlink {
    pub(super) async fn add_bridge(&self, name: &str, address: Ipv4Addr) -> Result<()> {
        let bridge = LinkBridge::new(name)
            .address(derive_mac_address(address))
            .build();
        self.0
            .link()
            .add(bridge)
            .execute()
            .await
            .context("cannot create a bridge; the kernel needs CONFIG_BRIDGE")
    }

    /// Creates a veth pair between `port` on `bridge` and the link `peer_name` in `peer_namespace`.
    pub(super) async fn add_veth_pair(
        &self,
        bridge: &str,
        port: &str,
        peer_namespace: &File,
        peer_name: &str,
        peer_address: Ipv4Addr,
    ) -> Result<()> {
        self.remove_link(port).await?;
        let links = self.0.link();
        let peer = format!("{port}p");
        links
            .add(LinkVeth::new(port, &peer).build())
            .execute()
            .await
            .context("cannot create a veth pair; the kernel needs CONFIG_VETH")?;
        let peer_config = LinkUnspec::new_with_ifindex(get_link_index(&peer)?)
            .address(derive_mac_address(peer_address))
            .setns_by_fd(peer_namespace.as_raw_fd())
            .name(peer_name);
        links
            .set(peer_config.build())
            .execute()
            .await
            .with_context(|| {
                format!("cannot move the link {peer_name} to its network namespace")
            })?;
        Ok(links
            .set(
                LinkUnspec::new_with_ifindex(get_link_index(port)?)
                    .controller(get_link_index(bridge)?)
                    .up()
                    .build(),
            )
            .execute()
            .await?)
    }

    pub(super) async fn remove_link(&self, name: &str) -> Result<()> {
        if let Ok(link) = get_link_index(name) {
            // The kernel may remove the link concurrently, together with its peer's namespace.
            let result = self.0.link().del_ifindex(link).execute().await;
            result.or_else(|error| {
                if get_link_index(name).is_ok() {
                    Err(error)
                } else {
                    Ok(())
                }
            })?;
        }
        Ok(())
    }

    pub(super) async fn set_link_up(&self, name: &str, address: Option<Ipv4Net>) -> Result<()> {
        if let Some(address) = address {
            self.0
                .address()
                .replace_ip(
                    get_link_index(name)?,
                    address.addr().into(),
                    address.prefix_len(),
                )
                .execute()
                .await?;
        }
        Ok(self
            .0
            .link()
            .set(
                LinkUnspec::new_with_ifindex(get_link_index(name)?)
                    .up()
                    .build(),
            )
            .execute()
            .await?)
    }

    /// Replaces the route to `range`. Without `gateway` the route is `unreachable`, so that packets
    /// fail immediately instead of leaking or timing out.
    pub(super) async fn set_route(&self, range: Ipv4Net, gateway: Option<Ipv4Addr>) -> Result<()> {
        let route = RouteMessageBuilder::<Ipv4Addr>::new_static()
            .destination_prefix(range.network(), range.prefix_len());
        let route = match gateway {
            Some(gateway) => route.gateway(gateway),
            None => route.kind(RouteType::Unreachable),
        };
        self.0
            .route()
            .replace(route.build())
            .execute()
            .await
            .with_context(|| format!("cannot set the route to {range}"))
    }

    /// Lists the routed IPv4 ranges, except those shorter than /8, such as the default route and
    /// the /1 routes of VPNs.
    pub(super) async fn list_routed_ranges(&self) -> Result<Vec<Ipv4Net>> {
        let routes: Vec<_> = self
            .0
            .route()
            .dump()
            .match_family(AddressFamily::Inet)
            .execute()
            .try_collect()
            .await?;
        let ranges = routes.iter().flat_map(|route| {
            route
                .attributes
                .iter()
                .filter_map(|attribute| match attribute {
                    RouteAttribute::Destination(RouteAddress::Inet(address)) => {
                        Ipv4Net::new(*address, route.header.destination_prefix_length).ok()
                    }
                    _ => None,
                })
        });
        Ok(ranges.filter(|range| range.prefix_len() >= 8).collect())
    }
}
