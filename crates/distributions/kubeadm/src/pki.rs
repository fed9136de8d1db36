//! The key Secrets of a kubeadm cluster, and their file paths on a control-plane machine.

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_api::{Cluster, Resource};
use capyard_control_plane::certificates::{self, CertificateSpec, KeyOptions, KeyOrigin};
use capyard_control_plane::secrets::format_secret_name;
use capyard_findings::codes::SECRET_KEY_MISSING;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::{ClusterConfiguration, File};

fn list_certificate_specs(configuration: &ClusterConfiguration) -> Vec<CertificateSpec> {
    let directory = configuration
        .certificates_dir
        .as_deref()
        .unwrap_or("/etc/kubernetes/pki")
        .trim_end_matches('/');
    let build_generated_spec = |purpose, origin, stem: &str, extension: &str| CertificateSpec {
        secret_suffix: purpose,
        origin,
        public_path: format!("{directory}/{stem}.{extension}"),
        key_path: Some(format!("{directory}/{stem}.key")),
    };
    let build_supplied_spec =
        |purpose, public_path: &String, key: Option<&String>| CertificateSpec {
            secret_suffix: purpose,
            origin: KeyOrigin::UserSupplied,
            public_path: public_path.clone(),
            key_path: key.cloned(),
        };
    let mut specs = vec![
        build_generated_spec("ca", KeyOrigin::GeneratedCa, "ca", "crt"),
        build_generated_spec("sa", KeyOrigin::GeneratedSigningKey, "sa", "pub"),
        build_generated_spec("proxy", KeyOrigin::GeneratedCa, "front-proxy-ca", "crt"),
    ];
    match &configuration.etcd.external {
        None => specs.push(build_generated_spec(
            "etcd",
            KeyOrigin::GeneratedCa,
            "etcd/ca",
            "crt",
        )),
        Some(etcd) => specs.extend([
            build_supplied_spec("etcd", &etcd.ca_file, None),
            build_supplied_spec(
                "apiserver-etcd-client",
                &etcd.cert_file,
                Some(&etcd.key_file),
            ),
        ]),
    }
    specs
}

/// Lists the suffixes of the key Secrets that a KubeadmControlPlane needs.
pub(crate) fn list_required_keys(
    control_plane_spec: &serde_json::Value,
) -> &'static [&'static str] {
    if control_plane_spec["kubeadmConfigSpec"]["clusterConfiguration"]["etcd"]["external"]
        .is_object()
    {
        &["ca", "sa", "proxy", "etcd", "apiserver-etcd-client"]
    } else {
        &["ca", "sa", "proxy", "etcd"]
    }
}

pub(crate) fn ensure_keys(
    cluster: &Cluster,
    configuration: &ClusterConfiguration,
    owner: &impl Resource,
    may_create: bool,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let days = configuration
        .ca_certificate_validity_period_days
        .unwrap_or(3650);
    let options = may_create.then_some(KeyOptions {
        algorithm: configuration.get_key_algorithm(),
        validity_days: days,
    });
    certificates::ensure_key_secrets(
        cluster,
        list_certificate_specs(configuration),
        owner,
        options,
        cx,
    )
}

/// Reads the key Secrets, and returns them as files for a control-plane machine.
pub(crate) fn read_key_files(
    cluster: &Cluster,
    configuration: &ClusterConfiguration,
    cx: &mut ReconcileContext,
) -> Result<Vec<File>, ReconcileError> {
    let build_file = |path, content: &str, mode: &str| File {
        path,
        content: Some(content.into()),
        owner: Some("root:root".into()),
        permissions: Some(mode.into()),
        ..File::default()
    };
    let mut files = Vec::new();
    for spec in list_certificate_specs(configuration) {
        let key_secret: Arc<Secret> = cx.get_required(
            cluster.namespace(),
            &format_secret_name(cluster, spec.secret_suffix),
        )?;
        let public_pem = key_secret.get_str(secret::CERTIFICATE).ok_or_else(|| {
            ReconcileError::blocked(
                SECRET_KEY_MISSING,
                format!("{} has no tls.crt", key_secret.display_name()),
                "add the certificate under tls.crt, in PEM format",
            )
        })?;
        files.push(build_file(spec.public_path, public_pem, "0640"));
        // A CA Secret may have no key. kubeadm calls this external CA mode.
        files.extend(
            spec.key_path
                .zip(key_secret.get_str(secret::KEY))
                .map(|(path, key)| build_file(path, key, "0600")),
        );
    }
    Ok(files)
}
