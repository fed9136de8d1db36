//! The MachineDrainRule kind.

use crate::crd::CrdDefinition;
use crate::names::group;
use crate::{LabelSelector, ObjectMeta, model, resource};

/// Defines how matching pods are handled when a Machine's Node is drained.
#[model]
pub struct MachineDrainRule {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: MachineDrainRuleSpec,
}

resource!(
    MachineDrainRule,
    group::CORE,
    "v1beta2",
    "machinedrainrules"
);

impl MachineDrainRule {
    /// Returns the CRD definition of this kind.
    pub fn build_crd_definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1beta1", Vec::new())
            .string_column("Behavior", ".spec.drain.behavior")
            .integer_column("Order", ".spec.drain.order")
    }
}

/// The drain behavior, and the Machines and pods that it applies to.
#[model]
pub struct MachineDrainRuleSpec {
    #[field(required)]
    pub drain: DrainConfig,
    /// The Machines that the rule applies to: those that match any entry. The default is all in the
    /// namespace.
    #[field(items = 1..=32)]
    pub machines: Vec<DrainMachineSelector>,
    /// The pods that the rule applies to: those that match any entry. The default is all.
    #[field(items = 1..=32)]
    pub pods: Vec<DrainPodSelector>,
}

/// The drain behavior for the matching pods.
#[model]
pub struct DrainConfig {
    /// Drain evicts the pods, Skip ignores them, and WaitCompleted waits until they complete.
    #[field(required)]
    pub behavior: DrainBehavior,
    /// The eviction order for the Drain behavior. Pods with a lower order terminate before pods
    /// with a higher order are evicted. The default is 0.
    pub order: Option<i32>,
}

/// How a drain handles a pod.
#[model]
#[derive(Default)]
pub enum DrainBehavior {
    #[default]
    Drain,
    Skip,
    WaitCompleted,
}

/// Selects Machines by their labels and those of their Cluster.
#[model(non_empty)]
pub struct DrainMachineSelector {
    /// A selector for the Machine's labels.
    pub selector: Option<LabelSelector>,
    /// A selector for the labels of the Machine's Cluster.
    pub cluster_selector: Option<LabelSelector>,
}

/// Selects pods by their labels and those of their namespace.
#[model(non_empty)]
pub struct DrainPodSelector {
    /// A selector for the pod's labels.
    pub selector: Option<LabelSelector>,
    /// A selector for the labels of the pod's namespace.
    pub namespace_selector: Option<LabelSelector>,
}
