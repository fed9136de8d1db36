//! The interface between a fake provider and the backend that runs its instances. It is separate
//! from the testkit, so that a provider's simulator tests do not build the end-to-end harness.

use std::net::Ipv4Addr;

/// The guest system of a fake provider's instance.
#[derive(Clone, Debug, PartialEq)]
pub struct Guest {
    pub id: i64,
    pub name: String,
    pub address: Ipv4Addr,
    pub user_data: String,
    pub is_on: bool,
    /// The number of times that it has booted.
    pub boot_count: u32,
}

/// A backend that executes the user data of a fake provider's instances.
pub trait GuestRunner: Send + Sync + 'static {
    /// Starts each of `guests` that is not running, and stops all others.
    fn sync_guests(&self, guests: &[Guest]) -> impl Future<Output = ()> + Send;
}
