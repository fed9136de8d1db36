//! A TCP load balancer.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Accepts connections on `address` and forwards them round-robin to the current `targets`.
pub async fn run_load_balancer(
    address: SocketAddr,
    targets: impl Fn() -> Vec<SocketAddr> + Clone + Send + Sync + 'static,
) {
    let listener = TcpListener::bind(address).await.unwrap();
    let mut connections = JoinSet::new();
    for connection_index in 0..=usize::MAX {
        connections.spawn(forward_connection(
            listener.accept().await.unwrap().0,
            targets.clone(),
            connection_index,
        ));
        while connections.try_join_next().is_some() {}
    }
}

/// Proxies `client` to the first target that accepts a connection, which simulates a health check.
/// Closes the connection when that target is removed from `targets`.
async fn forward_connection(
    mut client: TcpStream,
    targets: impl Fn() -> Vec<SocketAddr>,
    connection_index: usize,
) {
    let mut ordered_targets = targets();
    let first_index = connection_index % ordered_targets.len().max(1);
    ordered_targets.rotate_left(first_index);
    for target in ordered_targets {
        let Ok(mut server) = TcpStream::connect(target).await else {
            continue;
        };
        let _ = client.set_nodelay(true);
        let _ = server.set_nodelay(true);
        let target_removed = async {
            while targets().contains(&target) {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return,
            () = target_removed => return,
        }
    }
}
