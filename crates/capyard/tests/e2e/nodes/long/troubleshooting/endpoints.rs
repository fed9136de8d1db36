//! DNS, TCP, TLS and authentication faults on the connection to a workload cluster. The servers are
//! the management cluster's API server and fake TLS servers.

use std::net::TcpListener;
use std::sync::Arc;

use capyard_pki::{
    Certificate, CertificateAuthority, Credential, Endpoint, KeyAlgorithm, PrivateKey,
    ServingNames, Subject, Validity, build_kubeconfig,
};
use capyard_testkit::Sandbox;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde_json::json;

use crate::troubleshooting::{FaultCase, assert_doctor_agrees, assert_faults_reported};
use crate::{CAPYARD, third_party};

const REPORTED_NAME: &str = "mycank8scluster-b22d77.maas";

fn generate_key() -> PrivateKey {
    PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap()
}

/// Returns a validity of `year_count` years from 2020-01-01.
fn build_validity(year_count: i32) -> Validity {
    Validity::from_days(year_count * 365, "2020-01-01T12:00:00Z".parse().unwrap())
}

/// Presents `certificate` on `port`. The key does not match it, which suffices because the client
/// rejects the certificate first.
fn serve_certificate(port: u16, certificate: &Certificate) {
    let signer = rustls::crypto::aws_lc_rs::sign::any_supported_type(
        &PrivateKeyDer::from_pem_slice(generate_key().to_pem().as_bytes()).unwrap(),
    );
    let served = CertifiedKey::new(
        vec![CertificateDer::from_pem_slice(certificate.pem().as_bytes()).unwrap()],
        signer.unwrap(),
    );
    let builder = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let config = Arc::new(
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(served))),
    );
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut connection = rustls::ServerConnection::new(config.clone()).unwrap();
            std::thread::spawn(move || connection.complete_io(&mut stream));
        }
    });
}

#[test]
fn reports_connection_faults() {
    let sandbox = Sandbox::new(CAPYARD);
    sandbox.resolve_to_loopback(&[REPORTED_NAME, "api.lab.test"]);
    let management = sandbox.start_management_cluster();
    third_party::install(&management);

    let [cluster_ca, foreign_ca] = ["kubernetes", "office-proxy"]
        .map(|name| CertificateAuthority::new(name, generate_key(), build_validity(90)).unwrap());
    let issue_client = |validity| {
        cluster_ca
            .issue_client_certificate(
                Subject {
                    user: "admin",
                    group: None,
                },
                generate_key(),
                validity,
            )
            .unwrap()
    };
    let build_kubeconfig = |host: &str, port: u16, ca: &Certificate, credential: &Credential| {
        build_kubeconfig(
            "c",
            &Endpoint::new(host, port).unwrap(),
            ca,
            "admin",
            credential,
        )
    };
    let build_lab_kubeconfig = |port| {
        build_kubeconfig(
            "api.lab.test",
            port,
            cluster_ca.certificate(),
            &issue_client(build_validity(90)),
        )
    };
    let names = ServingNames::from_endpoint(&Endpoint::new("api.lab.test", 1).unwrap());
    let issue_server = |ca: &CertificateAuthority, validity| {
        ca.issue_server_certificate("kube-apiserver", &names, generate_key(), validity)
            .unwrap()
            .certificate
    };
    // The CA of the bug report's certificate is unavailable, so the kubeconfig trusts the
    // certificate itself.
    let reported_certificate = include_str!("reported.crt");
    let reported_certificate =
        Certificate::from_pem(&reported_certificate[reported_certificate.find("-----").unwrap()..])
            .unwrap();
    serve_certificate(6443, &reported_certificate);
    serve_certificate(7001, &issue_server(&foreign_ca, build_validity(90)));
    serve_certificate(7002, &issue_server(&cluster_ca, build_validity(1)));

    let management_kubeconfig = sandbox.run("plane kubeconfig").assert_success();
    let replace_user = |other: String| {
        format!(
            "{}{}",
            &management_kubeconfig[..management_kubeconfig.find("\nusers:").unwrap()],
            &other[other.find("\nusers:").unwrap()..]
        )
    };
    let user = regex::Regex::new(r"(?m)^ +user: (\S+)$")
        .unwrap()
        .captures(&management_kubeconfig)
        .unwrap()[1]
        .to_owned();
    let build_untrusted_kubeconfig = |validity| {
        replace_user(capyard_pki::build_kubeconfig(
            "c",
            &Endpoint::new("a", 1).unwrap(),
            cluster_ca.certificate(),
            &user,
            &issue_client(validity),
        ))
    };

    let faults = [
        (
            "Endpoint DNS name does not resolve",
            "lab-a",
            "error[name-unresolved]",
            build_kubeconfig(
                "api.nowhere.test",
                6443,
                cluster_ca.certificate(),
                &issue_client(build_validity(90)),
            ),
        ),
        (
            "Connection refused",
            "lab-b",
            "error[endpoint-closed]",
            build_lab_kubeconfig(7000),
        ),
        (
            "Server certificate signed by another CA",
            "lab-c",
            "error[certificate-foreign]",
            build_lab_kubeconfig(7001),
        ),
        (
            "Endpoint missing from the certificate's SANs",
            "lab-d",
            "error[certificate-name]",
            build_kubeconfig(
                REPORTED_NAME,
                6443,
                &reported_certificate,
                &issue_client(build_validity(90)),
            ),
        ),
        (
            "Expired server certificate",
            "lab-e",
            "error[certificate-date]",
            build_lab_kubeconfig(7002),
        ),
        (
            "Expired kubeconfig client certificate",
            "lab-f",
            "error[kubeconfig-expired]",
            build_untrusted_kubeconfig(build_validity(1)),
        ),
        (
            "Kubeconfig credentials rejected",
            "lab-g",
            "error[credentials-refused]",
            build_untrusted_kubeconfig(build_validity(90)),
        ),
    ];
    let cases = faults.map(|(heading, cluster, label, kubeconfig)| {
        let metadata = json!({ "name": format!("{cluster}-kubeconfig") });
        management.apply(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { "value": kubeconfig } })).assert_success();
        management.apply(third_party::build_cluster(cluster, json!({ "ready": true }), true)).assert_success();
        FaultCase { heading, cluster, label }
    });
    assert_faults_reported(&sandbox, &cases);
    for case in &cases {
        assert_doctor_agrees(&sandbox, case);
    }
    assert!(
        management
            .run("describe cluster lab-d")
            .assert_success()
            .matches("lacks the name")
            .count()
            > 2,
        "the cause must appear in a condition and an Event"
    );
}
