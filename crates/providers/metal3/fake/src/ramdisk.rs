//! A fake of Ironic's agent. It learns Ironic's URL, CA and token from the ISO, and serves its
//! commands over TLS.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use capyard_pki::{CertificateAuthority, Endpoint, ServingNames};
use capyard_testkit::TaskGuard;
use capyard_testkit::node::{
    create_one_year_validity, generate_key, issue_server_certificate, sleep_poll_interval,
};
use http::{Method, Request, Response};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::boot_media::BootMedia;
use super::server::{BootState, InstalledSystem, Server};
use super::{Servers, create_client, send_request};

/// Runs until the power of `servers[index]` is cut. `system_url` is that server's Redfish resource.
pub(super) async fn run_agent(servers: Servers, index: usize, system_url: String) {
    let server = servers.lock()[index].clone();
    let BootMedia {
        kernel_parameters,
        api_ca,
    } = retry_until_some(|| BootMedia::download(&system_url)).await;
    let client = create_client(api_ca.as_deref());
    let post_json = |url: &str, body: Value| {
        send_request(
            client
                .post(url)
                .header("Content-Type", "application/json")
                .body(body.to_string()),
        )
    };

    if let Some(callback_url) = kernel_parameters.get("ipa-inspection-callback-url") {
        retry_until_some(|| {
            post_json(
                callback_url,
                json!({ "inventory": server.build_inventory() }),
            )
        })
        .await;
        servers.lock()[index].log.push("inspect");
    }
    let Some(api_url) = kernel_parameters.get("ipa-api-url") else {
        return;
    };
    let lookup = retry_until_some(|| {
        send_request(client.get(format!(
            "{api_url}/v1/lookup?addresses={}",
            server.get_mac_address()
        )))
    })
    .await;

    let authority =
        CertificateAuthority::new("agent", generate_key(), create_one_year_validity()).unwrap();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let heartbeat = json!({
        "callback_url": format!("https://{}", listener.local_addr().unwrap()),
        // Ironic masks the token in the lookup's reply if it has put it into the ISO.
        "agent_token": kernel_parameters.get("ipa-agent-token").map(String::as_str).or(lookup["config"]["agent_token"].as_str()),
        "agent_version": "13.0.0",
        "agent_verify_ca": authority.certificate().pem(),
    });
    let _command_server = TaskGuard::spawn(serve_commands(
        listener,
        create_acceptor(&authority),
        servers,
        index,
    ));
    let heartbeat_url = format!(
        "{api_url}/v1/heartbeat/{}",
        lookup["node"]["uuid"].as_str().unwrap()
    );
    loop {
        post_json(&heartbeat_url, heartbeat.clone()).await;
        sleep_poll_interval().await;
    }
}

async fn retry_until_some<T, F: Future<Output = Option<T>>>(attempt: impl Fn() -> F) -> T {
    loop {
        sleep_poll_interval().await;
        if let Some(value) = attempt().await {
            return value;
        }
    }
}

fn create_acceptor(authority: &CertificateAuthority) -> TlsAcceptor {
    let credential = issue_server_certificate(
        authority,
        &ServingNames::from_endpoint(&Endpoint::new("127.0.0.1", 1).unwrap()),
    );
    let chain =
        vec![CertificateDer::from_pem_slice(credential.certificate.pem().as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(credential.key.to_pem().as_bytes()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    TlsAcceptor::from(Arc::new(
        builder
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    ))
}

async fn serve_commands(
    listener: TcpListener,
    acceptor: TlsAcceptor,
    servers: Servers,
    index: usize,
) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let handshake = acceptor.accept(stream);
        let servers = servers.clone();
        let handler =
            move |request| std::future::ready(handle_command(&request, &mut servers.lock()[index]));
        connections.spawn(async {
            if let Ok(stream) = handshake.await {
                capyard_testkit::http_server::serve_connection(stream, handler).await;
            }
        });
    }
}

fn handle_command(request: &Request<Bytes>, server: &mut Server) -> io::Result<Response<String>> {
    let reply = match *request.method() {
        _ if server.boot_state != BootState::Ramdisk => {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        Method::POST => execute_command(server, &serde_json::from_slice(request.body())?),
        _ => json!({ "commands": server.commands }),
    };
    Ok(Response::new(reply.to_string()))
}

/// Executes an agent command on `server`, and returns its status.
fn execute_command(server: &mut Server, command: &Value) -> Value {
    let name = command["name"]
        .as_str()
        .unwrap()
        .rsplit('.')
        .next()
        .unwrap();
    let step = &command["params"]["step"];
    let build_steps = |step: &str, priority: u8| json!({ "FakeHardwareManager": [{ "step": step, "priority": priority, "interface": "deploy", "abortable": true, "argsinfo": null }] });
    let result = match name {
        "get_clean_steps" => {
            json!({ "clean_steps": build_steps("erase_devices_metadata", 99), "hardware_manager_version": {} })
        }
        "get_deploy_steps" => {
            json!({ "deploy_steps": build_steps("write_image", 0), "hardware_manager_version": {} })
        }
        "execute_clean_step" => {
            server.system = None;
            server.log.push("erase");
            json!({ "clean_step": step, "clean_result": null })
        }
        "execute_deploy_step" => {
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            let image = text(&step["args"]["image_info"]["urls"][0]);
            let drive = text(&step["args"]["configdrive"]);
            server.system = Some(InstalledSystem::new(&image, &drive));
            server.log.push("write");
            json!({ "deploy_step": step, "deploy_result": null })
        }
        // The BMC would not observe an in-band power-off, so fail and let Ironic use the BMC.
        "power_off" => {
            return json!({ "command_name": name, "command_status": "FAILED", "command_error": { "type": "NotImplementedError" } });
        }
        _ => json!({}),
    };
    assert_eq!(server.boot_state, BootState::Ramdisk);
    let id = server.commands.len().to_string();
    let command_status = json!({ "id": id, "command_name": name, "command_status": "SUCCEEDED", "command_error": null, "command_result": result });
    server.commands.push(command_status.clone());
    command_status
}
