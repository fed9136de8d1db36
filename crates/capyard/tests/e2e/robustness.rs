//! Commands under SIGINT, concurrent invocation and host faults.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use capyard_testkit::{CommandOutput, ResponseFault, Sandbox, wait_until};
use nix::sys::signal::{SIGINT, kill};
use nix::unistd::Pid;

use crate::{CAPYARD, DEMO, third_party};

const SIGINT_EXIT_STATUS: i32 = 128 + SIGINT as i32;

fn spawn_piped(command: &mut Command) -> Child {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// Sends SIGINT once `child` has installed its handler, unless it exits first. Returns its output.
fn interrupt_child(mut child: Child) -> CommandOutput {
    let (pid, _stdin) = (child.id(), child.stdin.take());
    let has_sigint_handler = || {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let caught_mask = status
            .lines()
            .find_map(|line| line.strip_prefix("SigCgt:"))
            .unwrap();
        u64::from_str_radix(caught_mask.trim(), 16).unwrap() & 1 << (SIGINT as u8 - 1) != 0
    };
    while child.try_wait().unwrap().is_none() {
        if has_sigint_handler() {
            kill(Pid::from_raw(pid.try_into().unwrap()), SIGINT).unwrap();
            break;
        }
    }
    CommandOutput::from(child.wait_with_output().unwrap())
}

#[track_caller]
fn assert_fails_with_fix(result: &CommandOutput, expected_cause: &str, expected_fix: &str) {
    let (actual_cause, actual_fix) = result
        .stderr
        .rsplit_once("fix:")
        .unwrap_or_else(|| panic!("no fix: {result}"));
    assert!(
        result.status == 1
            && actual_cause.contains(expected_cause)
            && actual_fix.contains(expected_fix),
        "{result}"
    );
}

#[track_caller]
fn assert_is_interrupted(command: &mut Command) {
    let result = interrupt_child(spawn_piped(command));
    let has_hint =
        result.stderr.contains("interrupted; no data was lost") && result.stderr.contains("again");
    assert!(
        result.status == SIGINT_EXIT_STATUS && has_hint,
        "{command:?}: {result}"
    );
}

#[test]
fn sigint_stops_blocked_commands() {
    let mut sandbox = Sandbox::new(CAPYARD);
    let unresponsive_address = ResponseFault::NoResponse.start_server();
    sandbox
        .variables
        .push(("CAPYARD_BACKUP_PASSPHRASE", "correct horse".into()));
    sandbox.write_file("demo.yaml", DEMO);
    sandbox.write_file(
        "silent",
        format!("current-context: c\ncontexts: [{{name: c, context: {{cluster: c}}}}]\nclusters: [{{name: c, cluster: {{server: 'http://{unresponsive_address}'}}}}]"),
    );
    let remote_commands = [
        "up -f demo.yaml",
        "plan -f demo.yaml",
        "status",
        "doctor",
        "kubeconfig demo",
        "talosconfig demo",
        "down demo --yes",
        "replace demo --yes",
        "pause demo",
        "resume demo",
        "backup file",
        "install",
        "install --take-over",
        "uninstall",
        "install --give-back",
        "move --to-kubeconfig silent",
    ];
    let local_commands = ["check -f -", "restore /dev/stdin"].map(String::from);
    for arguments in remote_commands
        .map(|command| format!("{command} --kubeconfig silent"))
        .into_iter()
        .chain(local_commands)
    {
        assert_is_interrupted(&mut sandbox.build_command(&arguments));
    }
    for arguments in ["fetch", "plane start", "up"] {
        let mut command = sandbox.build_command(arguments);
        command.env("CAPYARD_CACHE", "empty").env(
            "CAPYARD_CONDA_MIRROR",
            format!("http://{unresponsive_address}"),
        );
        assert_is_interrupted(&mut command);
    }
}

#[test]
fn reports_read_only_directory_and_corrupt_download() {
    let sandbox = Sandbox::new(CAPYARD);
    std::fs::create_dir(sandbox.get_path("locked")).unwrap();
    CommandOutput::capture(
        sandbox
            .build_busybox_command("mount -t tmpfs -o ro tmpfs")
            .arg(sandbox.get_path("locked")),
    )
    .assert_success();
    let run_with_read_only = |name: &str, arguments| {
        CommandOutput::capture(sandbox.build_command(arguments).env(name, "locked/capyard"))
    };
    for arguments in ["up", "plane start"] {
        assert_fails_with_fix(
            &run_with_read_only("CAPYARD_HOME", arguments),
            "locked/capyard",
            "CAPYARD_HOME",
        );
        assert_fails_with_fix(
            &run_with_read_only("CAPYARD_CACHE", arguments),
            "locked/capyard",
            "CAPYARD_CACHE",
        );
    }
    assert!(
        run_with_read_only("CAPYARD_HOME", "new")
            .assert_success()
            .contains("kind: Cluster")
    );

    // With etcd already present, the first download comes from the conda mirror.
    sandbox.write_file("programs/etcd", "");
    let mut start = sandbox.build_command("plane start");
    start.env("CAPYARD_PROGRAMS", "programs");
    let mirror =
        ResponseFault::FixedResponse(200, "<html>Log in to this network</html>").start_server();
    start
        .env("CAPYARD_CACHE", "empty")
        .env("CAPYARD_CONDA_MIRROR", format!("http://{mirror}"));
    assert_fails_with_fix(&CommandOutput::capture(&mut start), "SHA-256", "try again");
}

mod long {
    use super::*;

    #[test]
    fn commands_tolerate_interrupts_and_concurrency() {
        let mut sandbox = Sandbox::new(CAPYARD);
        sandbox
            .variables
            .push(("CAPYARD_BACKUP_PASSPHRASE", "correct horse".into()));
        let status = serde_json::json!({ "initialization": { "provisioned": true } });
        sandbox.write_file(
            "prod.yaml",
            third_party::build_cluster("prod", status, false),
        );
        let run_interrupted_then_concurrently = |arguments| {
            let interrupted = interrupt_child(spawn_piped(&mut sandbox.build_command(arguments)));
            assert!(
                interrupted.status == 0 || interrupted.stderr.contains("interrupted"),
                "{arguments}: {interrupted}"
            );
            let children = [(); 2].map(|()| spawn_piped(&mut sandbox.build_command(arguments)));
            let [first, second] =
                children.map(|child| CommandOutput::from(child.wait_with_output().unwrap()));
            for result in [&first, &second] {
                assert!(
                    result.status == 0 || result.stderr.contains("fix:"),
                    "{arguments}: {result}"
                );
            }
            // A restored cluster that is unreachable stays paused, and the command then fails.
            let has_succeeded = |result: &CommandOutput| {
                result.status == 0 || result.stderr.contains("these clusters stay paused: prod")
            };
            assert!(
                has_succeeded(&first) || has_succeeded(&second),
                "{arguments}: {first}"
            );
        };
        run_interrupted_then_concurrently("plane start");
        let management = sandbox.start_management_cluster();
        third_party::install(&management);
        management
            .run(&format!(
                "apply -f {}",
                sandbox.get_path("prod.yaml").display()
            ))
            .assert_success();
        sandbox.write_file(
            "notes.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: notes, namespace: team}}",
        );
        for arguments in [
            "up -f notes.yaml",
            "pause prod",
            "resume prod",
            "backup file",
            "down --all --yes",
        ] {
            run_interrupted_then_concurrently(arguments);
        }
        assert_eq!(
            (
                management.list_names("clusters").len(),
                management.list_names("configmaps -n team").len()
            ),
            (0, 1)
        );
        run_interrupted_then_concurrently("restore file --yes");
        assert_eq!(management.get("cluster/prod")["spec"]["paused"], true);
        run_interrupted_then_concurrently("resume prod");
        assert_ne!(management.get("cluster/prod")["spec"]["paused"], true);
        run_interrupted_then_concurrently("plane stop");
        assert_eq!(
            sandbox.run("plane status --format json").parse_json()["running"],
            false
        );
    }

    #[test]
    fn handles_ports_in_use() {
        let sandbox = Sandbox::new(CAPYARD);
        sandbox
            .start_management_cluster()
            .run("create configmap canary")
            .assert_success();
        sandbox.run("plane stop").assert_success();
        let stored_state: serde_json::Value = serde_json::from_slice(
            &std::fs::read(sandbox.get_path("home/plane/plane.json")).unwrap(),
        )
        .unwrap();
        let ports = stored_state["ports"].as_object().unwrap().values();
        let listeners = Vec::from_iter(
            ports.map(|port| TcpListener::bind(format!("127.0.0.1:{port}")).unwrap()),
        );

        let management = sandbox.start_management_cluster();
        assert_eq!(management.list_names("configmaps"), ["canary"]);
        wait_until("the webhook responds", || {
            management.apply(DEMO.split("---").last().unwrap()).status == 0
        });
        let bound_address = listeners[0].local_addr().unwrap();
        let manager = sandbox.run(&format!(
            "manager --kubeconfig plane.kubeconfig --health {bound_address}"
        ));
        assert_fails_with_fix(
            &manager,
            "cannot listen on",
            "another listen address or port",
        );
    }
}
