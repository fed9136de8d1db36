//! `up`, `doctor` and `down` with credentials of another account.

use capyard_hetzner_fake::{FakeHetzner, OTHER_PROJECT_TOKEN, READ_ONLY_TOKEN, ROTATED_TOKEN};
use capyard_maas_fake::{FakeMaas, OTHER_REGION_KEY};
use capyard_testkit::{CommandOutput, Kubectl, Sandbox, wait_until};
use serde_json::json;

use crate::CAPYARD;

/// Runs `up` with `variable` set to `value`, and asserts that it leaves `secret` unchanged and
/// prints `code`.
#[track_caller]
fn assert_up_refuses(
    sandbox: &Sandbox,
    management: &Kubectl,
    secret: &str,
    (variable, value): (&str, &str),
    code: &str,
) {
    let expected_data = management.get(secret)["data"].take();
    let result = CommandOutput::capture(
        sandbox
            .build_command("up -f cluster.yaml --timeout 5s")
            .env(variable, value),
    );
    assert!(
        result.status == 1 && result.stderr.contains(code) && !result.stderr.contains(value),
        "{result}"
    );
    assert_eq!(management.get(secret)["data"], expected_data);
}

#[test]
fn hetzner_token_must_match_project() {
    const SECRET: &str = "secret/lab-hetzner";
    let mut sandbox = Sandbox::new(CAPYARD);
    let (hetzner, management) = (
        FakeHetzner::in_sandbox(&mut sandbox),
        sandbox.start_management_cluster(),
    );
    sandbox.write_file(
        "cluster.yaml",
        sandbox
            .run("new lab --provider hetzner --kubernetes v1.34.3 --workers 0")
            .assert_success(),
    );
    sandbox.run("up -f cluster.yaml").assert_success();

    assert_up_refuses(
        &sandbox,
        &management,
        SECRET,
        ("HCLOUD_TOKEN", OTHER_PROJECT_TOKEN),
        "[credentials-mismatch]",
    );
    assert_up_refuses(
        &sandbox,
        &management,
        SECRET,
        ("HCLOUD_TOKEN", "revoked-token"),
        "[credentials-refused]",
    );
    assert_up_refuses(
        &sandbox,
        &management,
        SECRET,
        ("HCLOUD_TOKEN", READ_ONLY_TOKEN),
        "[credentials-refused]",
    );

    management
        .patch(
            SECRET,
            &json!({ "stringData": { "token": OTHER_PROJECT_TOKEN } }),
        )
        .assert_success();
    let doctor = sandbox.run("doctor lab");
    assert!(
        doctor.status == 1 && doctor.to_string().contains("credentials-mismatch"),
        "{doctor}"
    );
    wait_until("the controller reports credentials-mismatch", || {
        sandbox
            .run("status lab")
            .to_string()
            .contains("credentials-mismatch")
    });
    CommandOutput::capture(
        sandbox
            .build_command("up -f cluster.yaml")
            .env("HCLOUD_TOKEN", ROTATED_TOKEN),
    )
    .assert_success();

    let server_id = hetzner.lock_project().list_all("servers")[0]["id"].clone();
    hetzner.lock_project().omits_deprecated_fields = true;
    hetzner.lock_project().execute_admin_request(
        "POST",
        "/volumes",
        json!({ "name": "data", "size": 10, "server": server_id }),
    );
    assert!(
        sandbox
            .run("down lab --yes")
            .assert_success()
            .contains("volume data")
    );
    assert_eq!(hetzner.lock_project().list_resources(), ["volume data"]);
}

/// Creates a cluster and waits until its first machine is deployed. It never becomes ready, because
/// the fake runs no guest.
fn start_maas_cluster() -> (FakeMaas, Kubectl, Sandbox) {
    let mut sandbox = Sandbox::new(CAPYARD);
    let maas = sandbox.block_on(FakeMaas::start_api_only());
    maas.lock_region().next_address = [127, 9, 0, 1].into();
    sandbox.variables.extend(maas.get_variables());
    let management = sandbox.start_management_cluster();
    sandbox.write_file(
        "cluster.yaml",
        sandbox
            .run("new lab --provider maas --kubernetes v1.34.3 --workers 0")
            .assert_success(),
    );
    sandbox.run("up -f cluster.yaml --timeout 1s");
    wait_until("a machine is deployed", || {
        !maas.lock_region().list_guests().is_empty()
    });
    (maas, management, sandbox)
}

#[test]
fn maas_key_of_another_region_is_refused() {
    let (_maas, management, sandbox) = start_maas_cluster();
    let secret = "secret/capmaas-manager-bootstrap-credentials";
    assert_up_refuses(
        &sandbox,
        &management,
        secret,
        ("MAAS_API_KEY", OTHER_REGION_KEY),
        "[credentials-mismatch]",
    );
}

#[test]
fn doctor_reports_a_maas_region_that_requires_https() {
    let (maas, _plane, sandbox) = start_maas_cluster();
    maas.lock_region().tls_endpoint = Some("https://127.0.0.1:5443/MAAS");
    let checks = sandbox.run("doctor lab --format json").parse_json()["checks"].take();
    let provider_check = checks
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["link"] == "provider")
        .unwrap();
    assert_eq!(provider_check["state"], "error");
    assert!(
        sandbox
            .run("doctor lab")
            .to_string()
            .contains("https://127.0.0.1:5443/MAAS,")
    );
}
