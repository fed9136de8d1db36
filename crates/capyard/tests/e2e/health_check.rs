//! The MachineHealthCheck manifest of the remediation tests.

/// The condition that marks a Machine as unhealthy.
#[derive(Clone, Copy)]
pub(crate) enum UnhealthyCondition {
    /// The Node's `Ready` condition is `Unknown`.
    NodeReadyUnknown,
    /// The Machine's `InfrastructureReady` condition is `False`.
    InfrastructureNotReady,
}

/// Builds a MachineHealthCheck named `cluster_name` that remediates any Machine of that cluster
/// once `condition` has lasted `timeout_seconds`. It starts with `---`, so it can be appended to
/// another manifest.
pub(crate) fn build_health_check(
    cluster_name: &str,
    condition: UnhealthyCondition,
    timeout_seconds: u32,
) -> String {
    let (field, condition_type, status) = match condition {
        UnhealthyCondition::NodeReadyUnknown => ("unhealthyNodeConditions", "Ready", "Unknown"),
        UnhealthyCondition::InfrastructureNotReady => {
            ("unhealthyMachineConditions", "InfrastructureReady", "False")
        }
    };
    format!(
        "---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {{name: {cluster_name}}}
spec:
  clusterName: {cluster_name}
  selector: {{matchLabels: {{cluster.x-k8s.io/cluster-name: {cluster_name}}}}}
  checks: {{{field}: [{{type: {condition_type}, status: '{status}', timeoutSeconds: {timeout_seconds}}}]}}
"
    )
}
