//! Approves or denies requests for kubelet serving certificates. Kubernetes approves none itself,
//! because only the provider knows a Node's addresses.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::builtin::CertificateSigningRequest;
use capyard_api::{Cluster, Resource};
use capyard_findings::Failure;
use capyard_kube_client::{KubeClient, ObjectRef};
use capyard_pki::SigningRequest;
use capyard_runtime::{Action, ActionKey, ReconcileContext, ReconcileError, WorkloadCluster};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::api::HCloudMachine;

const NODE_USER_PREFIX: &str = "system:node:";

/// Decides each pending request from a ready HCloudMachine of `cluster`. Requests from other Nodes
/// stay pending for another approver.
pub(super) fn review_signing_requests(
    cluster: &Cluster,
    workload: &WorkloadCluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let is_pending = |request: &CertificateSigningRequest| {
        request.spec.signer_name == "kubernetes.io/kubelet-serving"
            && request.status.conditions.is_empty()
    };
    for request in workload
        .list_all::<CertificateSigningRequest>(cx)?
        .iter()
        .filter(|request| is_pending(request))
    {
        let Some(name) = request.spec.username.strip_prefix(NODE_USER_PREFIX) else {
            continue;
        };
        let machine = cx.get::<HCloudMachine>(cluster.namespace(), name)?;
        let Some(machine) = machine.filter(|machine| {
            machine.metadata.cluster_name() == Some(cluster.name()) && machine.status.ready
        }) else {
            continue;
        };

        let parsed_request = BASE64_STANDARD
            .decode(&request.spec.request)
            .ok()
            .and_then(|pem| SigningRequest::from_pem(&pem));
        let age = cx.now().duration_since(
            request
                .metadata
                .creation_timestamp
                .unwrap_or(Timestamp::MIN),
        );
        let (condition_type, reason, message) =
            match validate_request(parsed_request.as_ref(), age, &machine) {
                Ok(()) => (
                    "Approved",
                    "CSRValidationSucceed",
                    "The request has only the server's name and addresses",
                ),
                Err(message) => ("Denied", "CSRValidationFailed", message),
            };
        let condition = json!({ "type": condition_type, "status": "True", "reason": reason, "message": message });
        // The resourceVersion prevents the approval of a request that was recreated under this
        // name.
        let patch = json!({
            "metadata": { "resourceVersion": request.metadata.resource_version },
            "status": { "conditions": [condition] },
        });
        let key = format!(
            "hetzner/certificate/{}@{}",
            request.metadata.uid, request.metadata.resource_version
        );
        let _ = cx.start_action(
            ActionKey::new(key),
            ApprovalPatch {
                api: workload.client(),
                request: ObjectRef::from_object(request.as_ref()),
                patch,
            },
        );
    }
    Ok(())
}

/// Returns the reason for a denial as the error. `request` is `None` if it could not be parsed.
fn validate_request(
    request: Option<&SigningRequest>,
    age: SignedDuration,
    machine: &HCloudMachine,
) -> Result<(), &'static str> {
    let Some(request) = request else {
        return Err("The request cannot be parsed");
    };
    let server_addresses = Vec::from_iter(
        machine
            .status
            .addresses
            .iter()
            .filter_map(|entry| entry.address.parse::<IpAddr>().ok()),
    );
    let is_server_address = |text: &String| {
        text.parse()
            .is_ok_and(|address| server_addresses.contains(&address))
    };
    if age > SignedDuration::from_hours(1) {
        Err("The request is more than one hour old")
    } else if request.users != [format!("{NODE_USER_PREFIX}{}", machine.name())]
        || request.groups != ["system:nodes"]
    {
        Err("The request's subject is not this Node")
    } else if request.has_other_names || request.dns_names.iter().any(|name| name != machine.name())
    {
        Err("The request has a name that is not the server's")
    } else if !request.addresses.iter().all(is_server_address) {
        Err("The request has an IP address that is not the server's")
    } else {
        Ok(())
    }
}

/// The runtime action that patches the `approval` subresource of a CertificateSigningRequest.
struct ApprovalPatch {
    api: KubeClient,
    request: ObjectRef,
    patch: Value,
}

impl Action for ApprovalPatch {
    type Output = ();

    async fn run(self) -> Result<(), Failure> {
        Ok(self
            .api
            .merge_patch(&self.request, "/approval", &self.patch)
            .await
            .map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use capyard_api::{AddressKind, MachineAddress};

    use super::*;

    /// Validates a correct request for the machine `one` after `modify_request` has changed it.
    fn is_approved(age_minutes: i64, modify_request: fn(&mut SigningRequest)) -> bool {
        let mut machine = HCloudMachine::default();
        machine.metadata.name = "one".into();
        machine.status.addresses = ["192.0.2.1", "2001:db8:0::1"]
            .map(|address| MachineAddress {
                kind: AddressKind::ExternalIP,
                address: address.into(),
            })
            .into();
        let mut request = SigningRequest {
            users: vec!["system:node:one".into()],
            groups: vec!["system:nodes".into()],
            dns_names: vec!["one".into()],
            addresses: vec!["2001:db8::1".into()],
            has_other_names: false,
        };
        modify_request(&mut request);
        validate_request(
            Some(&request),
            SignedDuration::from_mins(age_minutes),
            &machine,
        )
        .is_ok()
    }

    #[test]
    fn approves_request_for_server_name_and_address() {
        assert!(is_approved(59, |_| {}));
    }

    #[test]
    fn denies_request_older_than_one_hour() {
        assert!(!is_approved(61, |_| {}));
    }

    #[test]
    fn denies_request_with_other_subject() {
        assert!(!is_approved(0, |request| request.users = vec!["system:node:two".into()]));
        assert!(!is_approved(0, |request| request
            .groups
            .push("system:masters".into())));
    }

    #[test]
    fn denies_request_with_other_alternative_names() {
        assert!(!is_approved(0, |request| request
            .dns_names
            .push("kubernetes".into())));
        assert!(!is_approved(0, |request| request
            .addresses
            .push("192.0.2.2".into())));
        assert!(!is_approved(0, |request| request.has_other_names = true));
    }
}
