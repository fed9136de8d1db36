//! End-to-end tests of the binary against real etcd, kube-apiserver and kubeadm.
//!
//! Tests in a module named `nodes` create local machines and run sequentially. Tests in a module
//! named `long` run only in the `full` nextest profile.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod acme;
mod admission;
mod class;
mod commands;
mod credentials;
mod deletion_guards;
mod doctor;
mod down;
mod embedded_cluster;
mod health_check;
mod hetzner;
mod installed;
mod isolation;
mod maas;
mod member_hook;
mod metal3;
mod nodes;
mod operator_errors;
mod plan;
mod released;
mod robustness;
mod runtime;
mod simulator_store;
mod third_party;
mod troubleshooting;

const CAPYARD: &str = env!("CARGO_BIN_EXE_capyard");
const DEMO: &str = include_str!("../../../../examples/demo.yaml");

const CLASS: &str = include_str!("../../../../examples/class.yaml");
const RESOURCE_SET: &str = include_str!("../../../../examples/resource-set.yaml");
const TEMPLATE: &str = include_str!("../../../../examples/template-v1beta1.yaml");

fn kill(pid: i32) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGKILL).unwrap();
}

/// Replaces values that differ between runs, such as durations, IDs and generated name suffixes,
/// with constants.
fn mask_volatile_values(text: &str) -> String {
    let masks = [
        (r"(?m)^( +for:) .*", "$1 12s"),
        (r"-[bcdfghjklmnpqrstvwxz2456789]{5}\b", "-xxxxx"),
        (r"has 50\d{3} bytes", "has 50405 bytes"),
        (r"local://[0-9a-f]{12}", "local://0123456789ab"),
        (r"owner-id=[0-9a-f]{12}", "owner-id=0123456789ab"),
        (r"kube-apiserver-[0-9a-f]{5}", "kube-apiserver-xxxxx"),
        (r"\b50000000\d\d\b", "5000000000"),
        (r"\b\dm into", "1m into"),
    ];
    masks.iter().fold(text.into(), |text, (pattern, mask)| {
        regex::Regex::new(pattern)
            .unwrap()
            .replace_all(&text, *mask)
            .into()
    })
}
