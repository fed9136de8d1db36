//! Authentication of the embedded webhook, and address checks of the manager's HTTP clients.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;

use capyard_provider_sdk::http::{build_redirect_policy, create_client_builder, execute_request};
use capyard_testkit::{CommandOutput, Sandbox};
use serde_json::json;

use crate::{CAPYARD, third_party};

#[test]
fn embedded_webhook_serves_only_its_api_server() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = sandbox.start_management_cluster();
    third_party::install(&management);
    management
        .apply(third_party::build_cluster("prod", json!(null), false))
        .assert_success();
    management
        .run("annotate cluster prod capyard.io/protect=")
        .assert_success();
    management
        .run("get clusters.v1beta1.cluster.x-k8s.io prod")
        .assert_success();

    let admission = management.get("mutatingwebhookconfiguration/capyard")["webhooks"][0].take();
    let conversion =
        management.get("crd/clusters.cluster.x-k8s.io")["spec"]["conversion"]["webhook"].take();
    let [admission_url, conversion_url] =
        [&admission, &conversion].map(|hook| hook["clientConfig"]["url"].as_str().unwrap());
    let post_review = |url: &str, token: &str, kind: &str| {
        let namespace =
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "default" } });
        let request = json!({ "uid": "1", "operation": "DELETE", "oldObject": namespace });
        let review =
            json!({ "apiVersion": "admission.k8s.io/v1", "kind": kind, "request": request });
        let mut curl = Command::new("curl");
        curl.env_clear().args([
            "--silent",
            "--write-out",
            " %{http_code}",
            "--data",
            &review.to_string(),
            url,
        ]);
        curl.arg("--cacert")
            .arg(sandbox.get_path("home/plane/pki/ca.crt"));
        if !token.is_empty() {
            curl.args(["--oauth2-bearer", token]);
        }
        CommandOutput::capture(&mut curl).assert_success()
    };

    let token =
        std::fs::read_to_string(sandbox.get_path("home/plane/run/admission.token")).unwrap();
    let response = post_review(admission_url, &token, "AdmissionReview");
    assert!(response.contains("Cluster prod is protected"), "{response}");
    for (url, token, kind, expected_status) in [
        (admission_url, "", "AdmissionReview", "401"),
        (admission_url, "", "ConversionReview", "401"),
        (admission_url, &token[1..], "AdmissionReview", "401"),
        (
            admission_url,
            conversion_url.rsplit_once('/').unwrap().1,
            "AdmissionReview",
            "401",
        ),
        (conversion_url, "", "AdmissionReview", "400"),
        (conversion_url, "", "ConversionReview", "200"),
    ] {
        let response = post_review(url, token, kind);
        assert!(
            response.ends_with(expected_status) && !response.contains("prod"),
            "{kind}: {response}"
        );
    }
}

/// Redirects `/redirect/HOST` to `/target` at `HOST`, on the same port. Returns the port and the
/// requested paths.
fn start_redirect_server() -> (u16, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let path = head[0].split(' ').nth(1).unwrap();
            sender.send(path.to_owned()).unwrap();
            let status = match path.strip_prefix("/redirect/") {
                Some(host) => format!("302 Found\r\nLocation: http://{host}:{port}/target"),
                None => "200 OK".into(),
            };
            write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
            )
            .unwrap();
        }
    });
    (port, receiver)
}

/// The same `DialAddress` check rejects 0.0.0.0 and link-local addresses. Without it, 0.0.0.0 leads
/// to this test's own server.
#[test]
fn provider_client_checks_urls_resolved_names_and_redirects() {
    let sandbox = Sandbox::new(CAPYARD);
    sandbox.write_hosts_file("127.0.0.1 localhost\n0.0.0.0 unspecified.test\n");
    let (port, requested_paths) = start_redirect_server();
    let get_status = |host: &str, path: &str| {
        let url = format!("http://{host}:{port}{path}").parse().unwrap();
        let client = create_client_builder(&url)
            .no_proxy()
            .redirect(build_redirect_policy(5))
            .build()
            .unwrap();
        let outcome = sandbox.block_on(execute_request("test", client.get(url)));
        (
            outcome.map(|reply| reply.status),
            requested_paths.try_iter().any(|path| path == "/target"),
        )
    };

    assert_eq!(
        get_status("localhost", "/redirect/127.0.0.1"),
        (Ok(200), true)
    );
    for (host, path, expected_error) in [
        ("0.0.0.0", "/target", "is the unspecified address"),
        ("unspecified.test", "/target", "resolves to no address"),
        (
            "localhost",
            "/redirect/0.0.0.0",
            "is the unspecified address",
        ),
        (
            "localhost",
            "/redirect/unspecified.test",
            "resolves to no address",
        ),
    ] {
        let (outcome, is_target_requested) = get_status(host, path);
        assert!(!is_target_requested, "{host}{path}");
        assert!(
            outcome
                .as_ref()
                .is_err_and(|error| error.contains(expected_error)),
            "{host}{path}: {outcome:?}"
        );
    }
}
