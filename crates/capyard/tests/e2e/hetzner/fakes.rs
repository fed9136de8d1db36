//! Verifies the Hetzner and Talos fakes with the vendors' clients, `hcloud` and `talosctl`.

use std::process::Command;

use capyard_hetzner_fake::{FakeHetzner, Fault};
use capyard_testkit::{CommandOutput, Sandbox, wait_until};
use serde_json::json;

use crate::CAPYARD;

struct Clients {
    hetzner: FakeHetzner,
    sandbox: Sandbox,
}

impl Clients {
    fn new() -> Self {
        let mut sandbox = Sandbox::new(CAPYARD);
        Self {
            hetzner: FakeHetzner::in_sandbox(&mut sandbox),
            sandbox,
        }
    }

    fn run(&self, program: &std::path::Path, arguments: &str) -> CommandOutput {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", self.sandbox.get_path(""))
            .envs(self.hetzner.get_variables())
            .current_dir(self.sandbox.get_path(""));
        CommandOutput::capture(command.args(arguments.split_whitespace()))
    }

    fn run_hcloud(&self, arguments: &str) -> CommandOutput {
        self.run(&self.sandbox.tools.hcloud, arguments)
    }

    fn run_talosctl(&self, arguments: &str) -> CommandOutput {
        self.run(&self.sandbox.tools.talosctl, arguments)
    }
}

#[track_caller]
fn assert_refused(result: CommandOutput, expected_message: &str) {
    assert!(
        result.status != 0 && result.stderr.contains(expected_message),
        "{result}"
    );
}

#[test]
fn fake_api_works_with_hcloud_cli() {
    let clients = Clients::new();
    let create_server = |name: &str, extra_flags: &str| {
        clients.run_hcloud(&format!(
            "server create --name {name} --type cx23 --image ubuntu-24.04 --location fsn1 {extra_flags}"
        ))
    };
    for arguments in [
        "network create --name net --ip-range 10.0.0.0/16",
        "network add-subnet net --type cloud --network-zone eu-central --ip-range 10.0.0.0/24",
        "placement-group create --name apart --type spread",
        "load-balancer create --name front --type lb11 --location fsn1",
        "load-balancer add-service front --protocol tcp --listen-port 443 --destination-port 6443",
    ] {
        clients.run_hcloud(arguments).assert_success();
    }
    create_server(
        "one",
        "--network net --placement-group apart --ssh-key cluster --label role=a",
    )
    .assert_success();
    assert_refused(
        clients.run_hcloud("load-balancer add-target front --server one --use-private-ip"),
        "resolve_cloud_private_targets_error",
    );
    clients
        .run_hcloud("load-balancer add-target front --server one")
        .assert_success();
    assert_refused(
        clients.run_hcloud("load-balancer add-target front --server one"),
        "target_already_defined",
    );
    assert_eq!(
        clients
            .run_hcloud("server describe one -o json")
            .parse_json()["private_net"][0]["ip"],
        "10.0.0.2"
    );

    assert_refused(create_server("one", ""), "uniqueness_error");
    assert_refused(
        create_server("two", &format!("--label a={}", "a".repeat(64))),
        "invalid_input",
    );
    clients
        .sandbox
        .write_file("large", "a".repeat(32 * 1024 + 1));
    assert_refused(
        create_server("two", "--user-data-from-file large"),
        "invalid_input",
    );
    clients.hetzner.lock_project().faults = vec![
        ("POST /servers", Fault::FailedAction),
        ("DELETE", Fault::Locked),
    ];
    assert_refused(create_server("two", ""), "action_failed");
    assert_refused(clients.run_hcloud("server delete one"), "locked");

    for index in 0..60 {
        clients.hetzner.lock_project().execute_admin_request(
            "POST",
            "/placement_groups",
            json!({ "name": index.to_string(), "type": "spread", "labels": { "many": "" } }),
        );
    }
    assert_eq!(
        clients
            .run_hcloud("placement-group list -l many -o noheader")
            .assert_success()
            .lines()
            .count(),
        60
    );
    clients.run_hcloud("server delete one").assert_success();
    wait_until("the server is deleted", || {
        clients
            .run_hcloud("server list -o noheader")
            .assert_success()
            .trim()
            .is_empty()
    });
}

#[test]
fn fake_talos_works_with_talosctl() {
    let clients = Clients::new();
    clients
        .run_talosctl(
            "gen config lab https://127.1.0.1:6443 --with-docs=false --with-examples=false",
        )
        .assert_success();
    clients.sandbox.write_file(
        "broken.yaml",
        "version: v1alpha1\nmachine: {type: worker}\n",
    );
    for name in ["controlplane", "worker", "broken"] {
        let user_data =
            std::fs::read_to_string(clients.sandbox.get_path(&format!("{name}.yaml"))).unwrap();
        let server = json!({ "name": name, "server_type": "cx23", "image": "ubuntu-24.04", "location": "fsn1", "user_data": user_data });
        clients
            .hetzner
            .lock_project()
            .execute_admin_request("POST", "/servers", server);
    }
    let run_on_server = |index: u8, arguments: &str| {
        clients.run_talosctl(&format!(
            "--talosconfig talosconfig -e 127.1.0.{index} -n 127.1.0.{index} {arguments}"
        ))
    };
    wait_until("servers 1 and 2 have booted", || {
        (1..=2).all(|index| run_on_server(index, "version").status == 0)
    });
    wait_until("server 3 is in maintenance mode", || {
        run_on_server(3, "version")
            .stderr
            .contains("unknown authority")
    });

    assert_refused(
        run_on_server(1, "list /var/lib/etcd/member"),
        "no such file or directory",
    );
    assert_refused(run_on_server(2, "bootstrap"), "FailedPrecondition");
    run_on_server(1, "bootstrap").assert_success();
    wait_until("etcd runs", || {
        run_on_server(1, "etcd members")
            .stdout
            .contains("controlplane")
    });
    assert_refused(run_on_server(1, "bootstrap"), "AlreadyExists");
    assert_refused(run_on_server(1, "etcd remove-member 1234"), "NotFound");
    assert_refused(
        run_on_server(1, "etcd forfeit-leadership"),
        "only one member",
    );
    assert_refused(run_on_server(2, "etcd status"), "Unimplemented");
    assert!(
        run_on_server(1, "service")
            .assert_success()
            .contains("etcd")
            && run_on_server(1, "etcd status")
                .assert_success()
                .contains("false")
    );
}
