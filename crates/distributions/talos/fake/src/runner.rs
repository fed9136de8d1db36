//! Runs a fake provider's instances as fake Talos machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use capyard_testkit::TaskGuard;
use capyard_testkit_guest::{Guest, GuestRunner};
use parking_lot::Mutex;

use super::TalosNetwork;

/// Boots guests in a [`TalosNetwork`], and stops them on drop.
pub struct TalosRunner {
    network: Arc<TalosNetwork>,
    /// One task for each pair of guest ID and boot count.
    boots: Mutex<BTreeMap<(i64, u32), TaskGuard>>,
}

impl TalosRunner {
    /// Creates a runner with no guests in `network`.
    pub fn new(network: &Arc<TalosNetwork>) -> Self {
        Self {
            network: network.clone(),
            boots: Mutex::default(),
        }
    }
}

impl GuestRunner for TalosRunner {
    async fn sync_guests(&self, guests: &[Guest]) {
        let mut boots = self.boots.lock();
        boots.retain(|boot, _| {
            guests
                .iter()
                .any(|guest| (guest.id, guest.boot_count) == *boot)
        });
        for guest in guests {
            boots
                .entry((guest.id, guest.boot_count))
                .or_insert_with(|| {
                    TaskGuard::spawn(self.network.clone().boot_machine(guest.clone()))
                });
        }
    }
}
