//! `capyard new`: prints the manifest of a new cluster.

use anyhow::{Context, Result, anyhow};
use capyard_api::KubernetesVersion;
use capyard_api::json::iter_items;
use capyard_api::syntax::is_dns_label;
use capyard_go_template::render_template;
use capyard_manifest::to_yaml;
use capyard_operations::usage_error;
use capyard_runtime::{ClusterTemplate, DistributionRelease};
use serde_json::json;

use crate::builtin;
use crate::home::Home;
use crate::output::print_result;

/// A Machine's name adds up to 20 characters to the cluster's name, and must fit in a 63-character
/// host name.
const MAX_NAME_LENGTH: usize = 43;

#[derive(clap::Args)]
pub(crate) struct NewArgs {
    /// The cluster's name
    #[arg(default_value = "my-cluster", value_parser = parse_name)]
    name: String,
    /// The infrastructure provider
    #[arg(long, default_value = "local")]
    provider: String,
    /// The Kubernetes distribution. The default is kubeadm on local, talos on hetzner and metal3,
    /// and ck8s on maas
    #[arg(long)]
    distribution: Option<String>,
    #[arg(short, long, default_value = "default", value_parser = parse_name)]
    namespace: String,
    /// The Kubernetes version. The default is the newest that the distribution supports
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<KubernetesVersion>,
    /// The number of control-plane machines
    #[arg(long, value_name = "COUNT", default_value = "1", value_parser = parse_odd_count)]
    control_planes: u16,
    /// The number of workers
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    workers: u16,
}

fn parse_name(text: &str) -> Result<String, String> {
    if !is_dns_label(text) || text.len() > MAX_NAME_LENGTH {
        return Err(format!(
            "use at most {MAX_NAME_LENGTH} lower-case letters, digits and inner hyphens"
        ));
    }
    Ok(text.into())
}

fn parse_odd_count(text: &str) -> Result<u16, &'static str> {
    text.parse::<u16>()
        .ok()
        .filter(|count| count % 2 == 1)
        .ok_or("use an odd number, since etcd needs a majority for quorum")
}

impl NewArgs {
    pub(super) fn run(self, home: &Home) -> Result<()> {
        let registry = builtin::build_registry(home, None);
        let provider = find_template(&registry.provider_templates, "provider", &self.provider)?;
        let supported = Vec::from_iter(
            iter_items(&provider.variables["distributions"]).filter_map(|item| item.as_str()),
        );
        let name = self
            .distribution
            .as_deref()
            .or(supported.first().copied())
            .unwrap_or_default();
        let distribution = find_template(&registry.distribution_templates, "distribution", name)?;
        if !supported.contains(&name) {
            return Err(usage_error(
                format!("{name} does not run on {} machines", provider.name),
                format!("use {}, or another --provider", supported.join(" or ")),
            ));
        }
        let (release, kubernetes_version) =
            select_release(&registry.distribution_releases, name, self.kubernetes)
                .with_context(|| format!("{name} has no version table"))?;
        // A name such as `123` or `no` needs quotes.
        let quote_yaml = |text: &str| to_yaml(&text.into()).trim_end().to_owned();
        let variables = json!({
            "name": self.name,
            "quotedName": quote_yaml(&self.name),
            "namespace": quote_yaml(&self.namespace),
            "version": kubernetes_version.to_string(),
            "release": release.version,
            "controlPlanes": self.control_planes,
            "workers": self.workers,
            "machineTemplates": [format!("{}-control-plane", self.name), format!("{}-workers", self.name)],
            "providerName": provider.name,
            "provider": provider.variables,
            "distributionName": distribution.name,
            "distribution": distribution.variables,
        });
        let parts = [
            include_str!("new.yaml"),
            distribution.template,
            provider.template,
        ];
        print_result(
            render_template(&parts.join("---\n"), &variables)
                .map_err(|error| anyhow!("cannot write the manifest: {error}"))?,
        );
        Ok(())
    }
}

/// Selects the newest release of `distribution` that runs `requested_version`, or else the nearest
/// one. Without `requested_version`, selects the newest release and its newest Kubernetes.
fn select_release<'a>(
    releases: &'a [DistributionRelease],
    distribution: &str,
    requested_version: Option<KubernetesVersion>,
) -> Option<(&'a DistributionRelease, KubernetesVersion)> {
    let requested_minor = requested_version
        .as_ref()
        .map_or(u64::MAX, |version| version.major_minor().1);
    let (release, nearest_minor) = releases
        .iter()
        .rev()
        .filter(|release| release.distribution == distribution)
        .filter_map(|release| {
            let minors = release.kubernetes_minors.as_ref()?;
            Some((
                release,
                requested_minor.clamp(*minors.start(), *minors.end()),
            ))
        })
        .min_by_key(|(_, nearest_minor)| nearest_minor.abs_diff(requested_minor))?;
    Some((
        release,
        requested_version.unwrap_or(KubernetesVersion::new(1, nearest_minor, 0)),
    ))
}

fn find_template<'a>(
    templates: &'a [ClusterTemplate],
    noun: &str,
    name: &str,
) -> Result<&'a ClusterTemplate> {
    templates
        .iter()
        .find(|template| template.name == name)
        .ok_or_else(|| {
            let names: Vec<_> = templates.iter().map(|template| template.name).collect();
            usage_error(
                format!("unknown {noun} {name}"),
                format!("use one of: {}", names.join(", ")),
            )
        })
}
