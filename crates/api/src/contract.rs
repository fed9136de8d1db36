//! The provider contract: the fields of provider objects that the core controllers may read.
//!
//! Both contract versions are supported. If an object has a field in both forms, v1beta2 takes
//! precedence.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::conditions::names::{AVAILABLE, PAUSED, READY, reason};
use crate::conditions::{Condition, ConditionStatus, Reasons};
use crate::json::iter_items;
use crate::{ApiEndpoint, FailureDomain, Kind, MachineAddress, ObjectMeta, Resource, TemplateMeta};

/// The contract versions, in order of preference.
pub const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];

/// The path of a control plane's reference to its infrastructure machine template, for each of
/// [`VERSIONS`].
pub const MACHINE_TEMPLATE_PATHS: [&str; 2] = [
    "spec.machineTemplate.spec.infrastructureRef",
    "spec.machineTemplate.infrastructureRef",
];

/// An unstructured object of any provider, built in or not, accessed through the contract.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContractObject {
    /// Set by the code that fetches the object, because the JSON does not contain the plural.
    #[serde(skip)]
    pub kind: Kind,
    pub metadata: ObjectMeta,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub spec: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub status: Value,
}

impl Resource for ContractObject {
    const KIND: Kind = Kind::new("", "", "", "");

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }

    fn kind(&self) -> Kind {
        self.kind.clone()
    }
}

/// Treats a field of the wrong type as absent, so that a malformed provider object cannot fail a
/// core controller.
fn parse_field<'left, T: Deserialize<'left>>(value: &'left Value) -> Option<T> {
    T::deserialize(value).ok()
}

fn as_non_empty_str(value: &Value) -> Option<&str> {
    value
        .as_str()
        .filter(|as_non_empty_str| !as_non_empty_str.is_empty())
}

impl ContractObject {
    fn get_initialization_flag(&self, field: &str, legacy_field: &str) -> bool {
        parse_field(&self.status["initialization"][field])
            .or_else(|| parse_field(&self.status[legacy_field]))
            .unwrap_or(false)
    }

    /// For an infrastructure object: returns whether its resources have been provisioned.
    pub fn is_provisioned(&self) -> bool {
        self.get_initialization_flag("provisioned", "ready")
    }

    /// For a control plane: returns whether its API server has accepted a request.
    pub fn is_control_plane_initialized(&self) -> bool {
        self.get_initialization_flag("controlPlaneInitialized", "initialized")
    }

    /// For a control plane: returns whether it reports that it runs outside Cluster API, without
    /// Machines.
    pub fn is_externally_managed(&self) -> bool {
        self.status["externalManagedControlPlane"] == true
    }

    /// For a bootstrap config: returns the name of the bootstrap data Secret, once it is created.
    pub fn data_secret_name(&self) -> Option<&str> {
        as_non_empty_str(&self.status["dataSecretName"])
            .filter(|_| self.get_initialization_flag("dataSecretCreated", "ready"))
    }

    /// Returns `spec.controlPlaneEndpoint`, if both its host and its port are set.
    pub fn endpoint(&self) -> Option<ApiEndpoint> {
        parse_field(&self.spec["controlPlaneEndpoint"]).filter(ApiEndpoint::is_set)
    }

    /// Returns `spec.providerID`, unless it is empty.
    pub fn provider_id(&self) -> Option<&str> {
        as_non_empty_str(&self.spec["providerID"])
    }

    /// For an infrastructure machine pool: returns the provider IDs of its instances.
    pub fn provider_ids(&self) -> Vec<String> {
        iter_items(&self.spec["providerIDList"])
            .filter_map(as_non_empty_str)
            .map(Into::into)
            .collect()
    }

    /// For an infrastructure machine pool: returns the kind of its per-instance objects, if any.
    pub fn machine_kind(&self) -> Option<&str> {
        as_non_empty_str(&self.status["infrastructureMachineKind"])
    }

    /// For a control plane: returns the oldest Kubernetes version that its machines run.
    pub fn running_version(&self) -> Option<&str> {
        as_non_empty_str(&self.status["versions"][0]["version"])
            .or_else(|| as_non_empty_str(&self.status["version"]))
    }

    /// Returns the desired Kubernetes version, `spec.version`.
    pub fn version(&self) -> Option<&str> {
        as_non_empty_str(&self.spec["version"])
    }

    /// Returns `status.failureDomain`, or else `spec.failureDomain`.
    pub fn failure_domain(&self) -> Option<&str> {
        as_non_empty_str(&self.status["failureDomain"])
            .or_else(|| as_non_empty_str(&self.spec["failureDomain"]))
    }

    /// Returns the well-formed, non-empty entries of `status.addresses`.
    pub fn addresses(&self) -> Vec<MachineAddress> {
        let addresses = iter_items(&self.status["addresses"]);
        addresses
            .filter_map(parse_field::<MachineAddress>)
            .filter(|entry| !entry.address.is_empty())
            .collect()
    }

    /// Returns `status.failureDomains`, sorted by name. It is a map in v1beta1 and a list in
    /// v1beta2.
    pub fn failure_domains(&self) -> Vec<FailureDomain> {
        let from_map_entry = |(name, domain): (&String, &Value)| FailureDomain {
            name: name.clone(),
            control_plane: parse_field(&domain["controlPlane"]),
            attributes: parse_field(&domain["attributes"]).unwrap_or_default(),
        };
        let mut domains: Vec<FailureDomain> = match &self.status["failureDomains"] {
            Value::Object(map) => map.iter().map(from_map_entry).collect(),
            list => parse_field(list).unwrap_or_default(),
        };
        domains.sort_by(|left, right| left.name.cmp(&right.name));
        domains
    }

    /// Returns `spec.replicas`.
    pub fn desired_replicas(&self) -> Option<i32> {
        parse_field(&self.spec["replicas"])
    }

    /// Returns the status field named `counter`, such as `readyReplicas`.
    pub fn get_replica_count(&self, counter: &str) -> Option<i32> {
        parse_field(&self.status["v1beta2"][counter]).or_else(|| parse_field(&self.status[counter]))
    }

    /// Returns whether the status describes the current generation. Also returns true if the
    /// provider reports no observed generation.
    pub fn is_generation_observed(&self) -> bool {
        // Every reconcile sets `Paused`, so its generation substitutes for a missing status field.
        let get_paused_generation = || {
            let paused_condition = self
                .iter_conditions()
                .find(|condition| condition["type"] == PAUSED)?;
            parse_field(&paused_condition["observedGeneration"])
        };
        parse_field::<i64>(&self.status["observedGeneration"])
            .or_else(get_paused_generation)
            .is_none_or(|observed_generation| observed_generation >= self.metadata.generation)
    }

    /// For a control plane or a MachineDeployment: returns whether it replaces outdated Machines,
    /// which it does unless it is paused or uses the `OnDelete` strategy.
    pub fn has_automatic_rollout(&self) -> bool {
        let strategies = [
            &self.spec["rollout"]["strategy"],
            &self.spec["rolloutStrategy"],
        ];
        strategies
            .iter()
            .all(|strategy| strategy["type"] != "OnDelete")
            && self.spec["paused"] != true
    }

    fn iter_conditions(&self) -> impl Iterator<Item = &Value> {
        let lists = [
            &self.status["v1beta2"]["conditions"],
            &self.status["conditions"],
        ];
        lists.into_iter().filter_map(Value::as_array).flatten()
    }

    /// Formats the first `False` condition that has a message as `Type: message`.
    fn format_first_false_condition(&self) -> Option<String> {
        let mut false_conditions = self
            .iter_conditions()
            .filter(|condition| condition["status"] == "False");
        false_conditions.find_map(|condition| {
            Some(format!(
                "{}: {}",
                as_non_empty_str(&condition["type"])?,
                as_non_empty_str(&condition["message"])?
            ))
        })
    }

    /// Iterates over both locations of the v1beta1 status fields. Only that contract distinguishes
    /// a failure from a wait.
    fn iter_legacy_statuses(&self) -> impl Iterator<Item = &Value> {
        [&self.status, &self.status["deprecated"]["v1beta1"]].into_iter()
    }

    /// Returns the `failureMessage` or `failureReason` by which the provider reports a terminal
    /// failure.
    pub fn terminal_failure(&self) -> Option<&str> {
        self.iter_legacy_statuses().find_map(|status| {
            as_non_empty_str(&status["failureMessage"])
                .or_else(|| as_non_empty_str(&status["failureReason"]))
        })
    }

    /// Returns the message of a `False` condition with severity `Error`, unless the object is
    /// ready. The provider may still recover from it.
    pub fn retryable_error(&self) -> Option<&str> {
        let conditions = self
            .iter_legacy_statuses()
            .filter_map(|status| status["conditions"].as_array())
            .flatten();
        let mut errors = conditions
            .filter(|condition| condition["status"] == "False" && condition["severity"] == "Error");
        let is_ready = self
            .condition(READY)
            .map_or(self.is_provisioned(), |ready| ready.is_true());
        errors
            .find_map(|condition| {
                as_non_empty_str(&condition["message"])
                    .or_else(|| as_non_empty_str(&condition["reason"]))
            })
            .filter(|_| !is_ready)
    }

    /// Returns the condition of type `name` from either contract version. An invalid reason is
    /// replaced, so that the result can be mirrored.
    pub fn condition(&self, name: &str) -> Option<Condition> {
        let entry = self.iter_conditions().find(|entry| entry["type"] == name)?;
        let status = parse_field(&entry["status"]).unwrap_or(ConditionStatus::Unknown);
        let is_valid_reason = |reason: &&str| {
            reason.starts_with(|character: char| character.is_ascii_alphabetic())
                && reason
                    .chars()
                    .all(|character| character.is_ascii_alphanumeric() || character == '_')
        };
        let reason = as_non_empty_str(&entry["reason"])
            .filter(is_valid_reason)
            .unwrap_or("NoReasonReported");
        let mut condition = Condition::new(name, status, reason)
            .with_message(as_non_empty_str(&entry["message"]).unwrap_or_default());
        condition.last_transition_time =
            parse_field(&entry["lastTransitionTime"]).unwrap_or_default();
        Some(condition)
    }

    /// Mirrors the provider's `Ready` condition as type `name`. If there is none, the status is
    /// `fallback`.
    pub fn mirror_ready_as(&self, name: &str, fallback: bool) -> Condition {
        self.mirror_condition(READY, name, fallback, reason::READY)
    }

    /// Mirrors the provider's `Available` condition as type `name`. If there is none, the status is
    /// `fallback`.
    pub fn mirror_available_as(&self, name: &str, fallback: bool) -> Condition {
        self.mirror_condition(AVAILABLE, name, fallback, reason::AVAILABLE)
    }

    fn mirror_condition(
        &self,
        source: &str,
        name: &str,
        fallback: bool,
        reasons: Reasons,
    ) -> Condition {
        match self.condition(source) {
            Some(condition) if condition.is_true() || !condition.message.is_empty() => {
                condition.mirror_as_type(name)
            }
            Some(condition) => condition
                .mirror_as_type(name)
                .with_message(self.format_first_false_condition().unwrap_or_default()),
            None if fallback => Condition::from_bool(name, true, reasons),
            None => Condition::from_bool(name, false, reasons).with_message(
                self.format_first_false_condition()
                    .unwrap_or_else(|| format!("Waiting for {}", self.display_name())),
            ),
        }
    }

    /// For a template: returns the metadata and the spec of `spec.template`.
    pub fn template(&self) -> (TemplateMeta, Value) {
        let template = &self.spec["template"];
        (
            parse_field(&template["metadata"]).unwrap_or_default(),
            template["spec"].clone(),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_object(status: Value) -> ContractObject {
        ContractObject {
            status,
            ..ContractObject::default()
        }
    }

    #[test]
    fn reads_provisioned_flag_from_either_contract() {
        assert!(create_object(json!({"ready": true})).is_provisioned());
        assert!(create_object(json!({"initialization": {"provisioned": true}})).is_provisioned());
    }

    #[test]
    fn prefers_v1beta2_provisioned_flag() {
        assert!(
            !create_object(json!({"ready": true, "initialization": {"provisioned": false}}))
                .is_provisioned()
        );
    }

    #[test]
    fn reads_failure_domains_from_map_or_list() {
        let v1beta1 =
            create_object(json!({"failureDomains": {"b": {"controlPlane": true}, "a": {}}}));
        let v1beta2 = create_object(
            json!({"failureDomains": [{"name": "b", "controlPlane": true}, {"name": "a"}]}),
        );
        assert_eq!(v1beta1.failure_domains(), v1beta2.failure_domains());
        assert_eq!(v1beta1.failure_domains()[1].control_plane, Some(true));
    }

    #[test]
    fn treats_malformed_fields_as_absent() {
        let malformed_object = create_object(json!({
            "ready": "yes",
            "initialization": 7,
            "addresses": [{"type": "Carrier", "address": "x"}, {"type": "InternalIP", "address": "10.0.0.2"}, 3],
            "conditions": [null, {"type": "Ready", "status": "False", "reason": "no such thing!"}],
        }));
        assert!(!malformed_object.is_provisioned());
        assert_eq!(malformed_object.addresses().len(), 1);
        let ready_condition = malformed_object.mirror_ready_as("InfrastructureReady", true);
        assert_eq!(
            (ready_condition.status, ready_condition.reason.as_str()),
            (ConditionStatus::False, "NoReasonReported")
        );
    }
}
