//! Hetzner and Talos faults, each injected into a separate cluster.

use std::sync::atomic::Ordering;

use capyard_hetzner_fake::{FakeHetzner, TOKEN};
use capyard_testkit::Sandbox;
use serde_json::json;

use crate::CAPYARD;
use crate::hetzner::EXAMPLE;
use crate::troubleshooting::{FaultCase, assert_doctor_agrees, assert_faults_reported};

#[test]
fn reports_hetzner_and_talos_faults() {
    let mut sandbox = Sandbox::new(CAPYARD);
    let (hetzner, management) = (
        FakeHetzner::in_sandbox(&mut sandbox),
        sandbox.start_management_cluster(),
    );
    hetzner
        .lock_project()
        .unavailable_server_types
        .push("cpx32");
    hetzner.lock_project().add_snapshot("talos", "x86");
    hetzner.lock_project().execute_admin_request(
        "POST",
        "/networks",
        json!({ "name": "duplicate", "ip_range": "10.0.0.0/16", "labels": { "caph-cluster-duplicate": "owned" } }),
    );
    hetzner
        .talos
        .ignores_user_data
        .store(true, Ordering::Relaxed);

    let inject_fault = |heading, cluster, label, edits: &[(&str, &str)]| {
        let manifest = edits.iter().fold(
            EXAMPLE.replace("my-cluster", cluster),
            |text, (old, new)| text.replace(old, new),
        );
        management
            .apply(manifest.replace("${HCLOUD_TOKEN}", TOKEN))
            .assert_success();
        FaultCase {
            heading,
            cluster,
            label,
        }
    };
    let format_patch =
        |patch: &str| format!("generateType: controlplane\n      strategicPatches: ['{patch}']");
    let oversized_patch = format_patch(&format!("machine: {{env: {{A: {}}}}}", "a".repeat(40_000)));
    let cases = [
        inject_fault(
            "Invalid API token",
            "token",
            "error[credentials-refused]",
            &[("${HCLOUD_TOKEN}", "revoked")],
        ),
        inject_fault(
            "Duplicate cluster name",
            "duplicate",
            "error[owner-conflict]",
            &[],
        ),
        inject_fault(
            "Hetzner image not found",
            "image",
            "error[image-missing]",
            &[("talos-v1.12", "talos-v1.11")],
        ),
        inject_fault(
            "Image architecture mismatch",
            "arm",
            "error[image-architecture]",
            &[("talos-v1.12", "talos"), ("cx23", "cax11")],
        ),
        inject_fault(
            "SSH key not found",
            "key",
            "error[ssh-key-missing]",
            &[("hcloud: []", "hcloud: [{name: laptop}]")],
        ),
        inject_fault(
            "Server type unavailable",
            "sold-out",
            "error[sold-out]",
            &[("cx23", "cpx32")],
        ),
        inject_fault(
            "User data exceeds the size limit",
            "large",
            "error[user-data-too-large]",
            &[
                ("generateType: controlplane", &oversized_patch),
                ("Version: v1.12", "Version: v1.8"),
            ],
        ),
        inject_fault(
            "Invalid Talos config patch",
            "patch",
            "error[talos-config-invalid]",
            &[(
                "generateType: controlplane",
                &format_patch("machine: {kubelt: {}}"),
            )],
        ),
        inject_fault(
            "Talos machine config not applied",
            "no-config",
            "error[talos-unconfigured]",
            &[],
        ),
    ];
    assert_faults_reported(&sandbox, &cases);
    assert_eq!(
        hetzner.lock_project().list_all("servers").len(),
        1,
        "only the last case may create a server"
    );
    for case in &cases {
        assert_doctor_agrees(&sandbox, case);
    }

    hetzner.lock_project().server_limit = 1;
    assert_faults_reported(
        &sandbox,
        &[inject_fault(
            "Quota exceeded",
            "quota",
            "error[quota-exceeded]",
            &[],
        )],
    );
    sandbox.run("down --all --yes").assert_success();
    assert_eq!(
        hetzner.lock_project().list_resources(),
        ["network duplicate"]
    );
}
