//! Runs a fake provider's instances as local machines, on one network that the fake creates.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use capyard_binary_cache::{DEFAULT_KUBERNETES_VERSION, Program, ProgramPaths};
use capyard_local::client::{
    MachineSpec, MachineState, NetworkListing, NetworkSpec, NetworkState, OwnerId, Request,
    send_request,
};
use capyard_testkit_guest::{Guest, GuestRunner};

use crate::Tools;

/// The local machines of one fake provider.
pub struct LocalMachines {
    network: NetworkState,
    programs: ProgramPaths,
    private_directory: PathBuf,
}

fn to_helper_id(number: i64) -> OwnerId {
    OwnerId::try_from(format!("{number:012x}")).unwrap()
}

impl LocalMachines {
    /// Creates the network. The privileged helper must be running; it is part of the capyard
    /// binary, so start it with `capyard local start`.
    pub async fn start(tools: &Tools, home: &Path) -> Self {
        let programs = tools
            .programs
            .fetch(Program::MACHINE, &DEFAULT_KUBERNETES_VERSION, &())
            .await
            .unwrap();
        let home = home.to_path_buf();
        let spec = NetworkSpec {
            id: to_helper_id(1),
            // The marker file does not exist, so `local prune` removes the network.
            management_cluster: Some(capyard_local::client::ManagementClusterRef {
                file: home.join("fake"),
                home: home.clone(),
                id: String::new(),
            }),
            namespace: "fake".into(),
            cluster: "cloud".into(),
            pods: "10.244.0.0/16".parse().unwrap(),
            services: "10.96.0.0/16".parse().unwrap(),
            api_port: 6443,
            routes_pods: true,
            egress: false,
        };
        send_request::<()>(&Request::EnsureNetwork(spec, programs.clone()))
            .await
            .unwrap();
        let network = send_request::<NetworkState>(&Request::Network(to_helper_id(1)))
            .await
            .unwrap();
        Self {
            network,
            programs,
            private_directory: home,
        }
    }

    fn get_address(&self, number: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.network.balancer.to_bits() - 1 + number)
    }

    /// Returns this host's address in the network.
    pub fn get_host_address(&self) -> Ipv4Addr {
        self.get_address(2)
    }

    /// Returns the lowest address in the network that a guest may use.
    pub fn get_first_guest_address(&self) -> Ipv4Addr {
        self.get_address(10)
    }

    /// Returns the host PID of the init process of `guest`, if it is running.
    pub async fn get_init_pid(guest: &Guest) -> Option<i32> {
        send_request::<Option<MachineState>>(&Request::Machine(to_helper_id(guest.id)))
            .await
            .ok()??
            .pid
    }

    /// Removes the network and its machines.
    pub async fn stop(&self) {
        send_request::<()>(&Request::RemoveNetwork(self.network.spec.id.clone()))
            .await
            .unwrap();
    }
}

impl GuestRunner for LocalMachines {
    /// Launches and removes machines to match `guests`. A local machine cannot be restarted, so a
    /// powered-off guest's machine is removed.
    async fn sync_guests(&self, guests: &[Guest]) {
        let listings = send_request::<Vec<NetworkListing>>(&Request::List)
            .await
            .unwrap();
        let machines = Vec::from_iter(
            listings
                .into_iter()
                .filter(|listing| listing.network.spec.id == self.network.spec.id)
                .flat_map(|listing| listing.machines),
        );
        for machine in machines.iter().filter(|machine| {
            guests
                .iter()
                .all(|guest| to_helper_id(guest.id) != machine.id)
        }) {
            send_request::<()>(&Request::RemoveMachine(machine.id.clone()))
                .await
                .unwrap();
        }
        for guest in guests.iter().filter(|guest| {
            machines
                .iter()
                .all(|machine| machine.id != to_helper_id(guest.id))
        }) {
            let spec = MachineSpec {
                id: to_helper_id(guest.id),
                network: self.network.spec.id.clone(),
                name: guest.name.clone(),
                user_data: guest.user_data.clone().into(),
                private_directory: self.private_directory.clone(),
                endpoint_name: None,
                address: Some(guest.address),
            };
            send_request::<()>(&Request::Launch(spec, self.programs.clone()))
                .await
                .unwrap();
        }
    }
}
