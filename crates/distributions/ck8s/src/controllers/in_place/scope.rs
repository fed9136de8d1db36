//! The inputs and helpers that the in-place operations share.

use std::sync::Arc;

use capyard_api::{Cluster, Machine, Resource};
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::CK8sConfig;
use crate::client::{K8sdClient, K8sdTransport, Token, get_k8sd_port};
use crate::controllers::secrets::Tokens;

pub(super) const IN_PROGRESS: &str = "in-progress";
pub(super) const DONE: &str = "done";
pub(super) const FAILED: &str = "failed";

/// A Machine that has a Node, with its config and Cluster.
pub(super) struct InPlaceScope<'a> {
    pub transport: &'a Arc<dyn K8sdTransport>,
    pub config: &'a CK8sConfig,
    pub machine: &'a Machine,
    pub cluster: &'a Cluster,
}

impl InPlaceScope<'_> {
    pub(super) fn create_client(
        &self,
        cx: &mut ReconcileContext,
    ) -> Result<K8sdClient, ReconcileError> {
        let api = cx.get_workload_cluster(self.cluster)?.client();
        let token = Token::for_node(Tokens::load(self.cluster, cx)?.get_node_token(self.machine)?);
        Ok(K8sdClient {
            transport: self.transport.clone(),
            api,
            node: self.machine.node_name().unwrap_or_default().into(),
            port: get_k8sd_port(&self.config.spec),
            token,
        })
    }

    /// Builds the action or query key of `operation` on this machine.
    pub(super) fn build_key(&self, operation: &str) -> String {
        format!("ck8s/{operation}/{}", self.machine.metadata.uid)
    }
}

/// Sets each annotation in `changes` on `object`. A `None` value removes the annotation.
pub(super) fn set_annotations(
    object: &impl Resource,
    changes: &[(&str, Option<&str>)],
    cx: &mut ReconcileContext,
) {
    cx.patch(object, |object| {
        for (key, value) in changes {
            object.meta_mut().set_annotation(key, *value);
        }
    });
}
