//! The config files that `k8s` reads. Unknown fields are errors.

use capyard_findings::Source;
use capyard_manifest::parse_values;
use capyard_pki::CertificateAuthority;
use capyard_testkit::node::{create_one_year_validity, generate_key};
use serde_json::{Value, json};

const NODE_SERVICES: [&str; 3] = ["kube-proxy", "kubelet", "containerd"];
const CONTROL_PLANE_SERVICES: [&str; 5] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "k8s-dqlite",
    "etcd",
];
const BOOTSTRAP_FIELDS: &str = "cluster-config control-plane-taints pod-cidr service-cidr disable-rbac secure-port k8s-dqlite-port etcd-port \
    etcd-peer-port datastore-type datastore-servers datastore-ca-crt datastore-client-crt datastore-client-key ca-crt ca-key \
    client-ca-crt client-ca-key service-account-key disable-system-tuning";
const FEATURES: &str = "network dns ingress load-balancer local-storage gateway metrics-server cloud-provider annotations";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Bootstrap,
    ControlPlane,
    Worker,
}

pub(super) fn parse(text: &str, role: Role) -> Result<Value, String> {
    let config = parse_values(&Source::new("", text))
        .map_err(|finding| finding.message.clone())?
        .pop()
        .unwrap_or(json!({}));
    let is_known = |key: &str| match key
        .strip_prefix("extra-node-")
        .and_then(|suffix| suffix.strip_suffix("-args"))
    {
        Some("k8s-apiserver-proxy") => role == Role::Worker,
        Some(service) => {
            NODE_SERVICES.contains(&service)
                || role != Role::Worker && CONTROL_PLANE_SERVICES.contains(&service)
        }
        None => {
            [
                "extra-node-config-files",
                "extra-node-containerd-config",
                "containerd-base-dir",
            ]
            .contains(&key)
                || key == "extra-sans" && role != Role::Worker
                || role == Role::Bootstrap
                    && BOOTSTRAP_FIELDS
                        .split_whitespace()
                        .any(|field| field == key)
        }
    };
    let keys = |map: &Value| {
        Vec::from_iter(
            map.as_object()
                .into_iter()
                .flat_map(|fields| fields.keys().cloned()),
        )
    };
    let unknown_features = keys(&config["cluster-config"])
        .into_iter()
        .filter(|key| FEATURES.split(' ').all(|feature| feature != key));
    if let Some(key) = keys(&config)
        .into_iter()
        .filter(|key| !is_known(key))
        .chain(unknown_features)
        .next()
    {
        return Err(format!("field {key} not found in the config's type"));
    }

    let datastore = config["datastore-type"].as_str().unwrap_or("k8s-dqlite");
    let is_enabled = |name: &str| config["cluster-config"][name]["enabled"] == true;
    let datastore_fields = [
        ("k8s-dqlite-port", "k8s-dqlite"),
        ("etcd-port", "etcd"),
        ("etcd-peer-port", "etcd"),
        ("datastore-servers", "external"),
    ];
    match datastore_fields
        .iter()
        .find(|(key, owner)| !config[key].is_null() && datastore != *owner)
    {
        Some((key, _)) => Err(format!("{key} needs another datastore than {datastore}")),
        None if (is_enabled("gateway") || is_enabled("ingress")) && !is_enabled("network") => {
            Err("gateway and ingress require the network".into())
        }
        None => Ok(config),
    }
}

/// Loads the CA from the fields `{prefix}-crt` and `{prefix}-key`. Like the snap, it generates one
/// if they are absent.
pub(super) fn load_authority(config: &Value, prefix: &str) -> Result<CertificateAuthority, String> {
    let (Some(certificate), Some(key)) = (
        config[format!("{prefix}-crt")].as_str(),
        config[format!("{prefix}-key")].as_str(),
    ) else {
        return Ok(CertificateAuthority::new(
            &format!("kubernetes-{prefix}"),
            generate_key(),
            create_one_year_validity(),
        )
        .unwrap());
    };
    CertificateAuthority::from_pem(certificate, key)
        .ok()
        .filter(|authority| authority.key().is_rsa())
        .ok_or(format!("{prefix}-key is not an RSA key"))
}

pub(super) fn to_strings(list: &Value) -> Vec<String> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(|item| Some(item.as_str()?.into()))
        .collect()
}
