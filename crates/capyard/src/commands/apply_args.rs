//! The flags that `plan` and `up` share.

use anyhow::Result;
use capyard_api::{FieldPath, Resource};
use capyard_findings::Source;
use capyard_local::api::{LocalCluster, LocalClusterTemplate};
use capyard_manifest::{Document, InputOrigin};
use capyard_operations::apply::{ApplyRequest, RequestOptions};

use crate::builtin;
use crate::home::Home;
use crate::input::InputArgs;

const DEMO_MANIFEST: &str = include_str!("../../../../examples/demo.yaml");
/// The image tags that a stored demo cluster may have. Removing the etcd tag would replace its
/// control-plane machine.
const DEMO_IMAGE_TAGS: &[(&str, &str)] = &[
    (
        "spec.kubeadmConfigSpec.clusterConfiguration.etcd.local.imageTag",
        "3.5.16-0",
    ),
    (
        "spec.kubeadmConfigSpec.clusterConfiguration.dns.imageTag",
        "v1.8.4",
    ),
];

#[derive(clap::Args)]
pub(super) struct ApplyArgs {
    #[command(flatten)]
    input: InputArgs,
    /// Delete the objects that `up` applied to these clusters earlier, and that the files no longer
    /// contain
    #[arg(long)]
    pub prune: bool,
    /// Take over the fields that another tool manages, such as a GitOps controller or the
    /// autoscaler
    #[arg(long)]
    force_conflicts: bool,
}

impl ApplyArgs {
    /// Loads the manifests, or the demo manifest if no file is given.
    pub(super) fn load_request(&self, home: &Home) -> Result<ApplyRequest> {
        let mut manifests = self.input.read_manifests()?;
        let is_demo = self.input.files.is_empty();
        if is_demo {
            manifests.add_source(
                Ok(Source::new("demo", DEMO_MANIFEST)),
                InputOrigin::Explicit,
            );
        }
        let options = RequestOptions {
            prune: self.prune,
            force_conflicts: self.force_conflicts,
            is_embedded: !home.remote.is_set(),
            has_management_cluster: home.has_management_cluster(),
            retained_values: if is_demo { DEMO_IMAGE_TAGS } else { &[] },
        };
        Ok(ApplyRequest::new(
            builtin::build_registry(home, None).scheme,
            manifests,
            options,
            apply_egress_setting,
        ))
    }
}

/// Sets `egress: false` in a local cluster's spec if this process's environment disables egress. A
/// manager that was started earlier has another environment.
fn apply_egress_setting(document: &mut Document) {
    for (kind, spec_path) in [
        (LocalCluster::KIND, "spec"),
        (LocalClusterTemplate::KIND, "spec.template.spec"),
    ] {
        let spec_path = FieldPath::from(spec_path);
        let spec = spec_path.get(&document.value);
        if document.has_kind(&kind)
            && !capyard_local::is_egress_allowed()
            && (spec.is_null() || spec.is_object())
        {
            spec_path.key("egress").set(&mut document.value, false);
        }
    }
}
