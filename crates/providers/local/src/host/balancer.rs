//! The hub process, which holds the hub's network namespace, load-balances the API servers and
//! relays DNS.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use capyard_pki::DialAddress;
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, unshare};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use crate::host::records::Network;
use crate::protocol::BALANCER_PORT;
use crate::system::process::{Process, notify_ready};
use crate::system::store;

const DNS_PORT: u16 = 53;

/// Runs the `hub` role for the network in `directory`.
pub(crate) fn run_hub(directory: &Path) -> Result<()> {
    nix::unistd::setsid()?;
    let network: Network =
        store::read_json(&directory.join("record.json"))?.with_context(|| {
            format!(
                "the network record {}/record.json does not exist",
                directory.display()
            )
        })?;
    Process::save_pid(std::process::id(), directory)?;

    // A socket stays in the network namespace where it was created, and `unshare` affects only the
    // calling thread. The relay thread therefore receives queries on the hub's sockets and forwards
    // them from the host's namespace, where the resolver may be on loopback.
    let (socket_sender, socket_receiver) = mpsc::channel();
    thread::spawn(move || {
        socket_receiver
            .recv()
            .map(|(udp, tcp)| block_on(relay_dns(udp, tcp)))
    });
    unshare(CloneFlags::CLONE_NEWNET).context("cannot create a network namespace")?;
    let wildcard_address = |port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port));
    if network.spec.egress {
        socket_sender.send((
            std::net::UdpSocket::bind(wildcard_address(DNS_PORT))?,
            std::net::TcpListener::bind(wildcard_address(DNS_PORT))?,
        ))?;
    }
    block_on(async {
        let listener = TcpListener::bind(wildcard_address(BALANCER_PORT)).await?;
        notify_ready()?;
        for connection_index in 0..=usize::MAX {
            tokio::spawn(forward_connection(
                accept_connection(&listener).await,
                directory.join("backends"),
                network.spec.api_port,
                connection_index,
            ));
        }
        Ok(())
    })
}

fn block_on(future: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(future)
}

/// Retries after an error, because file descriptor exhaustion is transient and must not terminate
/// the hub.
async fn accept_connection(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Proxies `client` to a backend, chosen round-robin. Each file name in `backends_directory` is a
/// backend's address. Unreachable backends are skipped.
async fn forward_connection(
    mut client: TcpStream,
    backends_directory: PathBuf,
    port: u16,
    connection_index: usize,
) -> io::Result<()> {
    let names = std::fs::read_dir(&backends_directory)?
        .flatten()
        .map(|entry| entry.file_name());
    let addresses: Vec<DialAddress> = names
        .filter_map(|name| name.to_str()?.parse().ok())
        .collect();
    for address in addresses
        .iter()
        .cycle()
        .skip(connection_index % addresses.len().max(1))
        .take(addresses.len())
    {
        let Ok(Ok(mut server)) = timeout(
            Duration::from_secs(1),
            TcpStream::connect(address.with_port(port)),
        )
        .await
        else {
            continue;
        };
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        // Close the connection when its backend is detached, because clients keep connections open
        // for hours.
        let detachment = async {
            while backends_directory.join(address.to_string()).exists() {
                sleep(Duration::from_millis(500)).await;
            }
        };
        return tokio::select! {
            copied = tokio::io::copy_bidirectional(&mut client, &mut server) => copied.map(drop),
            () = detachment => Ok(()),
        };
    }
    Ok(())
}

async fn relay_dns(udp: std::net::UdpSocket, tcp: std::net::TcpListener) -> Result<()> {
    udp.set_nonblocking(true)?;
    tcp.set_nonblocking(true)?;
    let udp = Arc::new(UdpSocket::from_std(udp)?);
    let tcp = TcpListener::from_std(tcp)?;
    let mut query = [0; 4096];
    loop {
        tokio::select! {
            Ok((length, client)) = udp.recv_from(&mut query) => {
                tokio::spawn(relay_datagram(udp.clone(), client, query[..length].to_vec()));
            }
            client = accept_connection(&tcp) => {
                tokio::spawn(relay_stream(client));
            }
        }
    }
}

/// Reads `/etc/resolv.conf` for each query, because it changes when the host switches networks.
fn read_resolvers() -> Vec<SocketAddr> {
    parse_resolvers(&std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default())
}

/// Parses the `nameserver` lines. The results are not `DialAddress`es, because a router's or a
/// cloud's resolver is often link-local, and the host's configuration is trusted.
fn parse_resolvers(config: &str) -> Vec<SocketAddr> {
    let parse_nameserver = |line: &str| {
        let server = line.strip_prefix("nameserver")?.split_whitespace().next()?;
        Some(match server.split_once('%') {
            Some((ip, link)) => {
                SocketAddrV6::new(ip.parse().ok()?, DNS_PORT, 0, if_nametoindex(link).ok()?).into()
            }
            None => SocketAddr::new(server.parse().ok()?, DNS_PORT),
        })
    };
    let resolvers: Vec<_> = config.lines().filter_map(parse_nameserver).collect();
    if resolvers.is_empty() {
        vec![(Ipv4Addr::LOCALHOST, DNS_PORT).into()]
    } else {
        resolvers
    }
}

async fn relay_datagram(
    listener: Arc<UdpSocket>,
    client: SocketAddr,
    query: Vec<u8>,
) -> io::Result<()> {
    for resolver in read_resolvers() {
        let exchange = async {
            let local_ip: IpAddr = if resolver.ip().is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                std::net::Ipv6Addr::UNSPECIFIED.into()
            };
            let socket = UdpSocket::bind((local_ip, 0)).await?;
            let mut response = [0; 4096];
            socket.connect(resolver).await?;
            socket.send(&query).await?;
            let length = socket.recv(&mut response).await?;
            listener.send_to(&response[..length], client).await
        };
        if let Ok(Ok(_)) = timeout(Duration::from_secs(2), exchange).await {
            break;
        }
    }
    Ok(())
}

async fn relay_stream(mut client: TcpStream) -> io::Result<()> {
    for resolver in read_resolvers() {
        if let Ok(Ok(mut server)) =
            timeout(Duration::from_secs(2), TcpStream::connect(resolver)).await
        {
            return tokio::io::copy_bidirectional(&mut client, &mut server)
                .await
                .map(drop);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_to_strings(config: &str) -> Vec<String> {
        parse_resolvers(config)
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    #[test]
    fn parses_scoped_and_plain_nameservers() {
        assert_eq!(
            parse_to_strings("nameserver fe80::1%lo # the router\nnameserver 192.0.2.1"),
            ["[fe80::1%1]:53", "192.0.2.1:53"]
        );
    }

    #[test]
    fn defaults_to_loopback_nameserver() {
        assert_eq!(parse_to_strings("search example.com"), ["127.0.0.1:53"]);
    }
}
