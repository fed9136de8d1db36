//! The installation source of the snap.

use std::fmt;

use capyard_api::KubernetesVersion;

use crate::api::CK8sConfigSpec;

/// A snap channel, revision or local path. Upstream's annotations write it as
/// `channel=1.34-classic/stable`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Source {
    /// `channel`, `revision` or `localPath`: the field name in both the spec and k8sd's API.
    pub kind: &'static str,
    pub value: String,
}

impl Source {
    pub(crate) const FORMAT_HELP: &str = "set the annotation in the format channel=1.34-classic/stable, revision=1234 or localPath=/root/k8s.snap";

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (kind, value) = text
            .split_once('=')
            .filter(|(_, value)| !value.is_empty())?;
        Some(Self {
            kind: ["channel", "revision", "localPath"]
                .into_iter()
                .find(|known_kind| *known_kind == kind)?,
            value: value.into(),
        })
    }

    /// Lists the sources that `spec` sets. More than one is invalid.
    pub(crate) fn list_from_spec(spec: &CK8sConfigSpec) -> Vec<Self> {
        let fields = [
            ("channel", &spec.channel),
            ("revision", &spec.revision),
            ("localPath", &spec.local_path),
        ];
        fields
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(kind, value)| Self {
                kind,
                value: value.clone(),
            })
            .collect()
    }

    pub(crate) fn default_for_version(version: &KubernetesVersion) -> Self {
        let (major, minor) = version.major_minor();
        Self {
            kind: "channel",
            value: format!("{major}.{minor}-classic/stable"),
        }
    }

    /// Returns the Kubernetes major and minor version, if this is a channel whose track specifies
    /// one.
    pub(crate) fn minor_version(&self) -> Option<(u64, u64)> {
        let (major, minor) = self
            .value
            .split(['-', '/'])
            .next()
            .filter(|_| self.kind == "channel")?
            .split_once('.')?;
        major.parse().ok().zip(minor.parse().ok())
    }

    /// Returns the name of the file in `/capi/etc` from which the install script reads this source.
    pub(crate) fn file_name(&self) -> String {
        format!("snap-{}", self.kind.replace("Path", "-path"))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.kind, self.value)
    }
}
