//! What the distributions' descriptors add to the registry.

use capyard_api::names::annotation::PRE_TERMINATE_HOOK;
use capyard_runtime::Registry;

/// Registers each distribution that has a control plane, and then disables its controllers.
fn build_disabled_registry() -> Registry {
    let mut registry = Registry::default();
    for descriptor in [
        capyard_kubeadm::build_descriptor(),
        capyard_talos::build_descriptor(),
        capyard_ck8s::build_descriptor(),
    ] {
        descriptor.register(&mut registry);
    }
    registry.retain_components(&[]);
    registry
}

#[test]
fn disabled_distributions_keep_their_secrets() {
    let secrets = build_disabled_registry().move_hints.cluster_secrets;
    assert_eq!(
        secrets.key_suffixes,
        [
            "ca",
            "etcd",
            "proxy",
            "sa",
            "apiserver-etcd-client",
            "talos",
            "cca",
            "token"
        ]
    );
    assert_eq!(secrets.credential_suffixes, ["kubeconfig", "talosconfig"]);
    assert_eq!(secrets.machine_entry_prefixes, ["node-token-"]);
}

#[test]
fn disabled_distributions_keep_their_member_removal_hooks() {
    let hooks = build_disabled_registry().member_removal_hooks;
    for name in ["kcp", "talos", "ck8s"] {
        assert!(
            hooks.contains(&format!("{PRE_TERMINATE_HOOK}/{name}-cleanup")),
            "{name}"
        );
    }
    assert!(!hooks.contains(&format!("{PRE_TERMINATE_HOOK}/user-cleanup")));
}
