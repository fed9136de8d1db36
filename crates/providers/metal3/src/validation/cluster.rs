//! Defaults and validation for Metal3Cluster and Metal3ClusterTemplate.

use capyard_api::FieldPath;
use capyard_api::syntax::is_dns_subdomain;
use capyard_controller_util::codes::ENDPOINT_INVALID;
use capyard_findings::Finding;
use capyard_manifest::ValidationContext;

use crate::api::{Metal3Cluster, Metal3ClusterTemplate};
use crate::controllers::cluster::ENDPOINT_FIX;
use crate::controllers::machine::node::LABEL_SYNC_ANNOTATION;

pub(super) fn set_default_port(cluster: &mut Metal3Cluster, _: Option<&Metal3Cluster>) {
    let endpoint = &mut cluster.spec.control_plane_endpoint;
    if endpoint.port == 0 && !endpoint.host.is_empty() {
        endpoint.port = 6443;
    }
}

pub(super) fn check_cluster(cluster: &Metal3Cluster, context: &mut ValidationContext) {
    // Applying the manifest preserves an endpoint that the controller has copied from the Cluster.
    let has_endpoint = cluster.spec.control_plane_endpoint.is_set()
        || context
            .previous()
            .is_some_and(|previous| previous.is_set("spec.controlPlaneEndpoint.host"));
    if !has_endpoint {
        report_missing_endpoint(context, "spec");
    }
    for prefix in cluster
        .metadata
        .annotation(LABEL_SYNC_ANNOTATION)
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
    {
        let is_reserved = ["kubernetes.io", "k8s.io"]
            .iter()
            .any(|domain| format!(".{prefix}").ends_with(&format!(".{domain}")));
        if !prefix.is_empty() && (is_reserved || !is_dns_subdomain(prefix)) {
            context.report_invalid(
                FieldPath::from("metadata.annotations").key(LABEL_SYNC_ANNOTATION),
                format!("labels with the prefix {prefix:?} cannot be copied to Nodes"),
                "list DNS subdomains outside kubernetes.io and k8s.io, separated by commas",
            );
        }
    }
}

pub(super) fn check_cluster_template(
    template: &Metal3ClusterTemplate,
    context: &mut ValidationContext,
) {
    if !template.spec.template.spec.control_plane_endpoint.is_set() {
        report_missing_endpoint(context, "spec.template.spec");
    }
}

fn report_missing_endpoint(context: &mut ValidationContext, spec_path: &str) {
    let finding = Finding::refusal(
        ENDPOINT_INVALID,
        "controlPlaneEndpoint is not set, and Metal3 does not create one",
    );
    context.report(spec_path, finding.help(ENDPOINT_FIX));
}
