//! Detects GitOps tools and operators that would restore an object after capyard has changed or
//! moved it.

use std::collections::BTreeSet;

use capyard_api::Kind;
use capyard_api::json::{as_str_or_empty, iter_items};
use capyard_findings::Finding;
use capyard_kube_client::{ApiError, KubeClient, ListParams};
use serde_json::Value;

use crate::codes::WOULD_RETURN;
use crate::raw_object::{get_annotation, get_display_name, get_label, get_name};

const KUSTOMIZATION: Kind = Kind::new(
    "kustomize.toolkit.fluxcd.io",
    "v1",
    "Kustomization",
    "kustomizations",
);
const HELM_RELEASE: Kind = Kind::new(
    "helm.toolkit.fluxcd.io",
    "v2",
    "HelmRelease",
    "helmreleases",
);
const APPLICATION: Kind = Kind::new("argoproj.io", "v1alpha1", "Application", "applications");
const TRACKING_ID_ANNOTATION: &str = "argocd.argoproj.io/tracking-id";
/// Set by Rancher's Fleet, and by the Helm controller of k3s and RKE2.
const OBJECT_SET_ANNOTATION: &str = "objectset.rio.cattle.io/id";

/// The Flux Kustomizations and HelmReleases, and the Argo CD Applications, of one cluster.
pub(crate) struct GitOpsSources(Vec<Value>);

/// A tool that manages an object and is not known to be suspended.
struct ActiveTool {
    display_name: String,
    /// The action that suspends it.
    fix: String,
}

impl GitOpsSources {
    /// Lists the sources. A kind whose CRD is not installed is skipped.
    pub(crate) async fn read(api: &KubeClient) -> Result<Self, ApiError> {
        let mut sources = Vec::new();
        for kind in [KUSTOMIZATION, HELM_RELEASE, APPLICATION] {
            match api.list_with_type_meta(&ListParams::all(kind)).await {
                Err(error) if error.is_not_found() => {}
                result => sources.extend(result?),
            }
        }
        Ok(Self(sources))
    }

    /// Returns one finding for each active tool or owner of `objects`, with the first object that
    /// it would restore.
    pub(super) fn find_tools_and_owners<'a>(
        &self,
        objects: impl IntoIterator<Item = &'a Value>,
    ) -> Vec<Finding> {
        let mut reported_names = BTreeSet::new();
        let mut findings = Vec::new();
        for object in objects {
            let tools = [
                self.find_flux_tool(object, &KUSTOMIZATION),
                self.find_flux_tool(object, &HELM_RELEASE),
                self.find_argo_tool(object),
                find_operator(object),
                find_rancher_bundle(object),
            ];
            for tool in tools.into_iter().flatten() {
                let message = format!(
                    "{} would restore {}",
                    tool.display_name,
                    get_display_name(object)
                );
                if reported_names.insert(tool.display_name) {
                    findings.push(Finding::error(WOULD_RETURN, message).help(tool.fix));
                }
            }
        }
        findings
    }

    /// Returns one finding for each active GitOps tool of `objects`. Owner references are ignored.
    pub(crate) fn find_active_tools<'a>(
        &self,
        objects: impl IntoIterator<Item = &'a Value>,
    ) -> Vec<Finding> {
        let mut without_owners: Vec<_> = objects.into_iter().cloned().collect();
        for object in &mut without_owners {
            object["metadata"]["ownerReferences"] = Value::Null;
        }
        self.find_tools_and_owners(&without_owners)
    }

    fn find_flux_tool(&self, object: &Value, kind: &Kind) -> Option<ActiveTool> {
        let name_label = format!("{}/name", kind.group);
        let name = get_label(object, &name_label)?;
        let namespace = get_label(object, &format!("{}/namespace", kind.group))?;
        let display_name = format!("Flux's {kind} {namespace}/{name}");
        match self.find_source(kind, Some(namespace), name) {
            None => Some(ActiveTool::from_marker(display_name, &name_label)),
            Some(source) if source["spec"]["suspend"] == true => None,
            Some(_) => {
                let fix = format!(
                    "run `flux suspend {} {name} --namespace {namespace}`",
                    kind.name.to_lowercase()
                );
                Some(ActiveTool { display_name, fix })
            }
        }
    }

    fn find_argo_tool(&self, object: &Value) -> Option<ActiveTool> {
        let tracking_id =
            get_annotation(object, TRACKING_ID_ANNOTATION).and_then(|id| id.split(':').next());
        // Helm charts set the last label too, so it counts only if it names an existing
        // Application.
        let id = tracking_id
            .or(get_label(object, "argocd.argoproj.io/instance"))
            .or(get_label(object, "app.kubernetes.io/instance"))?;
        let (namespace, name) = id
            .split_once('_')
            .map_or((None, id), |(namespace, name)| (Some(namespace), name));
        let display_name = format!("Argo CD's Application {name}");
        let Some(application) = self.find_source(&APPLICATION, namespace, name) else {
            return tracking_id
                .map(|_| ActiveTool::from_marker(display_name, TRACKING_ID_ANNOTATION));
        };
        let automated_sync = &application["spec"]["syncPolicy"]["automated"];
        if !automated_sync.is_object() || automated_sync["enabled"] == false {
            return None;
        }
        Some(ActiveTool {
            display_name,
            fix: format!("run `argocd app set {name} --sync-policy none`"),
        })
    }

    fn find_source(&self, kind: &Kind, namespace: Option<&str>, name: &str) -> Option<&Value> {
        self.0.iter().find(|source| {
            source["kind"] == *kind.name
                && get_name(source) == name
                && namespace.is_none_or(|namespace| source["metadata"]["namespace"] == namespace)
        })
    }
}

impl ActiveTool {
    /// Describes a tool whose state is not in this cluster, and that is known only from the label
    /// or annotation `marker`.
    fn from_marker(display_name: String, marker: &str) -> Self {
        Self {
            display_name,
            fix: format!(
                "suspend the GitOps tool in the cluster where it runs, and then remove {marker} from the objects that have it"
            ),
        }
    }
}

fn find_operator(object: &Value) -> Option<ActiveTool> {
    let owner = iter_items(&object["metadata"]["ownerReferences"]).next()?;
    Some(ActiveTool {
        display_name: format!("{} {}", as_str_or_empty(&owner["kind"]), as_str_or_empty(&owner["name"])),
        fix: "scale down the operator that reconciles the owner, and then remove the object's ownerReferences".into(),
    })
}

fn find_rancher_bundle(object: &Value) -> Option<ActiveTool> {
    let id = get_annotation(object, OBJECT_SET_ANNOTATION)?;
    Some(ActiveTool::from_marker(
        format!("Rancher's bundle {id}"),
        OBJECT_SET_ANNOTATION,
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns the fixes for two objects with `metadata`, so that a duplicate finding is detected.
    fn list_fixes(metadata: Value) -> Vec<String> {
        let build_source = |kind, name, spec| json!({ "kind": kind, "metadata": { "namespace": "ops", "name": name }, "spec": spec });
        let sources = GitOpsSources(vec![
            build_source("Kustomization", "active", json!({})),
            build_source("Kustomization", "suspended", json!({ "suspend": true })),
            build_source(
                "Application",
                "active",
                json!({ "syncPolicy": { "automated": {} } }),
            ),
            build_source(
                "Application",
                "suspended",
                json!({ "syncPolicy": { "automated": { "enabled": false } } }),
            ),
        ]);
        let object = json!({ "metadata": metadata });
        sources
            .find_tools_and_owners([&object, &object])
            .iter()
            .filter_map(|finding| finding.help.clone())
            .collect()
    }

    #[track_caller]
    fn assert_single_fix(metadata: Value, expected_text: &str) {
        let fixes = list_fixes(metadata);
        assert!(
            fixes.len() == 1 && fixes[0].contains(expected_text),
            "{fixes:?}"
        );
    }

    fn build_flux_metadata(controller: &str, name: &str) -> Value {
        let group = format!("{controller}.toolkit.fluxcd.io");
        json!({ "labels": { format!("{group}/name"): name, format!("{group}/namespace"): "ops" } })
    }

    fn build_argo_metadata(application: &str) -> Value {
        json!({ "annotations": { TRACKING_ID_ANNOTATION: format!("{application}:apps/Deployment:a/b") } })
    }

    #[test]
    fn reports_active_tool() {
        assert_single_fix(
            build_flux_metadata("kustomize", "active"),
            "flux suspend kustomization active --namespace ops",
        );
        assert_single_fix(build_argo_metadata("ops_active"), "argocd app set active");
    }

    #[test]
    fn ignores_suspended_tool() {
        assert_eq!(
            list_fixes(build_flux_metadata("kustomize", "suspended")),
            [""; 0]
        );
        assert_eq!(list_fixes(build_argo_metadata("suspended")), [""; 0]);
    }

    #[test]
    fn reports_tool_whose_source_is_not_in_cluster() {
        assert_single_fix(
            build_flux_metadata("helm", "suspended"),
            "remove helm.toolkit.fluxcd.io/name from",
        );
        assert_single_fix(build_argo_metadata("hub"), "where it runs");
    }

    #[test]
    fn counts_instance_label_only_if_it_names_application() {
        let build_metadata = |name| json!({ "labels": { "app.kubernetes.io/instance": name } });
        assert_single_fix(build_metadata("active"), "argocd app set active");
        assert_eq!(list_fixes(build_metadata("chart")), [""; 0]);
    }

    #[test]
    fn reports_operator_that_owns_object() {
        let metadata =
            json!({ "ownerReferences": [{ "kind": "CoreProvider", "name": "cluster-api" }] });
        assert_single_fix(metadata, "scale down the operator");
    }
}
