//! The machine provider for HCloudMachine, which manages one server.

mod create_request;
mod deletion;
mod location;
mod target;

use std::net::Ipv6Addr;

use capyard_api::builtin::Secret;
use capyard_api::{AddressKind, MachineAddress, MachineDeployment, Resource};
use capyard_findings::codes::PROVIDER_FAILED;
use capyard_provider_sdk::codes::MACHINE_OFF;
use capyard_provider_sdk::{
    BootstrapData, Instance, MachineProvider, MachineScope, mark_create_requested,
};
use capyard_runtime::{Access, ActionKey, ReconcileContext, ReconcileError};
use ipnet::Ipv6Net;
use serde_json::{Value, json};

use crate::api::{HCloudMachine, HCloudMachineTemplate, HetznerCluster};
use crate::client::resources::{LabelledResource, Network, Server};
use crate::client::{ClientPool, MutationRequest};
use crate::codes::SOLD_OUT;
use crate::controllers::scope::ClusterScope;
use crate::controllers::server_inputs::{get_server_type, list_ssh_keys};
use crate::controllers::servers::{find_server, format_action_key, format_provider_id};

/// The time from a server's creation within which it must reach the status `running`.
const START_TIMEOUT_SECONDS: i64 = 360;
/// The final value of `status.bootState`.
const BOOT_STATE_RUNNING: &str = "OperatingSystemRunning";

pub(crate) struct HCloudMachineProvider(pub ClientPool);

impl MachineProvider for HCloudMachineProvider {
    type Object = HCloudMachine;

    const FINALIZER: &'static str = "infrastructure.cluster.x-k8s.io/hcloudmachine";
    const LEGACY_FINALIZERS: &'static [&'static str] =
        &["hcloudmachine.infrastructure.cluster.x-k8s.io"];

    fn required_access(&self) -> Access {
        Access::default()
            .read::<Secret>()
            .read::<HetznerCluster>()
            .read::<HCloudMachine>()
            .read::<HCloudMachineTemplate>()
            .read::<MachineDeployment>()
    }

    fn find_instance(
        &self,
        object: &HCloudMachine,
        machine_scope: &MachineScope,
        cx: &mut ReconcileContext,
    ) -> Result<Option<Instance>, ReconcileError> {
        let scope = ClusterScope::open_for_machine(&self.0, machine_scope.cluster, object, cx)?;
        let Some(server) = find_server(&scope, object, cx)? else {
            return Ok(None);
        };
        let is_new = object.spec.provider_id.is_none();
        // Hetzner deletes the server if its create action fails, so wait for that action to finish.
        if is_new
            && cx.is_action_running(&ActionKey::new(format_action_key(
                "create",
                machine_scope.owner_id,
            )))
        {
            return Err(ReconcileError::waiting("Hetzner to create the server"));
        }
        let run_action = |action, body, cx: &mut ReconcileContext| {
            let mutation = scope
                .build_mutation::<Server>(MutationRequest::start_action(&server, action, body));
            mutation.run_until_observed(format_action_key(action, machine_scope.owner_id), cx)
        };

        let is_attached_to = |network: &Network| {
            server
                .private_net
                .iter()
                .any(|interface| interface.network == network.metadata.id)
        };
        let unattached_network = scope
            .list_owned::<Network>(cx)?
            .pop()
            .filter(|network| !is_attached_to(network));
        let not_ready_reason = match (server.status.as_str(), unattached_network) {
            ("running", None) => None,
            ("running" | "off", Some(network)) => {
                return Err(run_action(
                    "attach_to_network",
                    json!({ "network": network.metadata.id }),
                    cx,
                ));
            }
            ("off", _)
                if is_new && !cx.has_elapsed_or_requeue(server.created, START_TIMEOUT_SECONDS) =>
            {
                return Err(run_action("poweron", Value::Null, cx));
            }
            (status, _)
                if is_new && cx.has_elapsed_or_requeue(server.created, START_TIMEOUT_SECONDS) =>
            {
                let cause = format!(
                    "{} is still {status} after {} minutes",
                    server.display_name(),
                    START_TIMEOUT_SECONDS / 60
                );
                return Err(ReconcileError::blocked(
                    PROVIDER_FAILED,
                    cause,
                    format!("run `capyard replace {}`", machine_scope.machine.name()),
                ));
            }

            ("off", _) => {
                let fix = format!(
                    "power on the server in the Hetzner Console, or run `capyard replace {}`",
                    machine_scope.machine.name()
                );
                Some(ReconcileError::blocked(
                    MACHINE_OFF,
                    format!("{} is powered off", server.display_name()),
                    fix,
                ))
            }
            (status, _) if is_new => {
                return Err(ReconcileError::waiting(format_args!(
                    "the server to run; its status is {status}"
                )));
            }
            // The server keeps running during a live migration.
            ("migrating", _) => None,
            (status, _) => Some(ReconcileError::waiting(format_args!(
                "the server to run; its status is {status}"
            ))),
        };
        Ok(Some(Instance {
            provider_id: format_provider_id(&server),
            addresses: list_addresses(&server),
            not_ready_reason,
        }))
    }

    fn create_instance(
        &self,
        object: &HCloudMachine,
        machine_scope: &MachineScope,
        bootstrap_data: &BootstrapData,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let scope = ClusterScope::open_for_machine(&self.0, machine_scope.cluster, object, cx)?;
        let location = create_request::select_location(&scope, object, machine_scope)?;
        let request = create_request::build_create_request(
            &scope,
            object,
            machine_scope,
            &location,
            bootstrap_data,
            cx,
        )?;
        mark_create_requested(object, cx);
        // Server names are unique in a project, so the API rejects a duplicate request.
        let action_key = format_action_key("create", machine_scope.owner_id);
        let mut error = scope
            .build_mutation::<Server>(request)
            .run_until_observed(action_key, cx);
        if let ReconcileError::Blocked(blocker) = &mut error
            && blocker.code == SOLD_OUT
        {
            location::suggest_alternatives(
                blocker,
                &get_server_type(&scope, &object.spec.kind, cx)?,
                &location,
                cx.now(),
            );
        }
        Err(error)
    }

    fn set_endpoint_attachment(
        &self,
        object: &HCloudMachine,
        machine_scope: &MachineScope,
        is_attached: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let scope = ClusterScope::open_for_machine(&self.0, machine_scope.cluster, object, cx)?;
        match find_server(&scope, object, cx)? {
            Some(server) if is_attached => target::add_target(&scope, &server, machine_scope, cx),
            Some(server) => target::remove_target(&scope, &server, machine_scope.owner_id, cx),
            None => Ok(()),
        }
    }

    fn delete_instance(
        &self,
        object: &HCloudMachine,
        owner_id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        deletion::delete_server(&self.0, object, owner_id, cx)
    }

    fn get_provider_id(object: &HCloudMachine) -> Option<&str> {
        object.spec.provider_id.as_deref()
    }

    fn set_provider_id(object: &mut HCloudMachine, provider_id: &str) {
        object.spec.provider_id = Some(provider_id.into());
    }

    fn set_provisioned_status(object: &mut HCloudMachine, instance: &Instance) {
        object.status.ready = true;
        object.status.addresses.clone_from(&instance.addresses);
    }

    fn set_provider_status(
        &self,
        object: &mut HCloudMachine,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some(cluster) = cx.get_cluster_by_label(object)? else {
            return Ok(());
        };
        let scope = ClusterScope::open_for_machine(&self.0, &cluster, object, cx)?;
        let Some(server) = find_server(&scope, object, cx)? else {
            return Ok(());
        };
        let status = &mut object.status;
        status.region = server
            .location
            .and_then(|location| serde_json::from_value(location.name.into()).ok());
        status.instance_state = server.status;
        if status.boot_state != BOOT_STATE_RUNNING {
            status.boot_state = BOOT_STATE_RUNNING.into();
            status.boot_state_since = Some(cx.now());
            status.ssh_keys = list_ssh_keys(&scope, &object.spec);
        }
        Ok(())
    }
}

/// Lists the public IPv4, public IPv6 and private addresses that `server` has, in that order.
fn list_addresses(server: &Server) -> Vec<MachineAddress> {
    let ipv4_address = server.public_net.ipv4().map(String::from);
    let ipv6_range = server
        .public_net
        .ipv6()
        .and_then(|range| range.parse::<Ipv6Net>().ok());
    let ipv6_address =
        ipv6_range.map(|range| Ipv6Addr::from(u128::from(range.network()) | 1).to_string());
    let public_addresses = ipv4_address
        .into_iter()
        .chain(ipv6_address)
        .map(|address| (AddressKind::ExternalIP, address));
    let private_addresses = server
        .private_net
        .iter()
        .filter_map(|interface| Some((AddressKind::InternalIP, interface.ip.clone()?)));
    public_addresses
        .chain(private_addresses)
        .map(|(kind, address)| MachineAddress { kind, address })
        .collect()
}
