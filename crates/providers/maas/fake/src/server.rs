//! The region's HTTP API server and DNS server.

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{Request, Response, header};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::net::{TcpListener, UdpSocket};

use super::Region;

pub(super) async fn serve_api(listener: TcpListener, region: Arc<Mutex<Region>>) {
    let root = format!("http://{}", listener.local_addr().unwrap());
    let nonces = Arc::new(Mutex::new(BTreeSet::new()));
    let handler = move |request: Request<Bytes>| {
        let api_path = request.uri().path().strip_prefix("/MAAS/api/2.0/");
        let (status, body) = match api_path {
            None => (404, "<html>Not found</html>".into()),
            Some("describe/") => (200, build_api_description(&root).to_string()),
            Some(path) => {
                let key = extract_api_key(&request, &mut nonces.lock()).unwrap_or_default();
                region
                    .lock()
                    .handle_request(&key, request.method().as_str(), path, &parse_form(&request))
                    .ok_or(io::ErrorKind::ConnectionReset)?
            }
        };
        let content_type = if body.starts_with(['{', '[']) {
            "application/json"
        } else {
            "text/plain"
        };
        let mut response = Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, content_type);
        if let Some(location) = api_path.and_then(|path| region.lock().get_redirect(path)) {
            response = response.header(header::LOCATION, location);
        }
        response.body(body).map_err(io::Error::other)
    };
    capyard_testkit::http_server::serve_http(listener, move |request| {
        std::future::ready(handler(request))
    })
    .await;
}

/// Extracts the API key from an OAuth PLAINTEXT signature. Returns `None` if the nonce is reused or
/// the timestamp is more than 300 s off.
fn extract_api_key(request: &Request<Bytes>, nonces: &mut BTreeSet<String>) -> Option<String> {
    let fields = request
        .headers()
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .strip_prefix("OAuth ")?;
    let get = |name: &str| {
        let value = fields
            .split(',')
            .find_map(|field| field.trim().strip_prefix(&format!("oauth_{name}=")))?;
        Some(
            percent_decode_str(value.trim_matches('"'))
                .decode_utf8_lossy()
                .into_owned(),
        )
    };
    let is_timestamp_valid = get("timestamp")?
        .parse::<i64>()
        .ok()?
        .abs_diff(jiff::Timestamp::now().as_second())
        <= 300;
    // The secret is percent-encoded twice: inside the signature, and as part of the header value.
    let secret = percent_decode_str(get("signature")?.strip_prefix('&')?)
        .decode_utf8_lossy()
        .into_owned();
    let is_valid = is_timestamp_valid
        && get("signature_method")? == "PLAINTEXT"
        && nonces.insert(get("nonce")?);
    is_valid.then(|| {
        Some(format!(
            "{}:{}:{secret}",
            get("consumer_key")?,
            get("token")?
        ))
    })?
}

/// Parses the query string, and a multipart or URL-encoded body.
fn parse_form(request: &Request<Bytes>) -> Vec<(String, String)> {
    let mut form = Vec::from_iter(
        form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned(),
    );
    let content_type = request
        .headers()
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    if let Some((_, boundary)) = content_type.split_once("boundary=") {
        let part = |part: &str| {
            let (head, body) = part.split_once("\n\n")?;
            let name = head.split_once("name=\"")?.1.split('"').next()?;
            let decoded = head
                .contains("base64")
                .then(|| BASE64_STANDARD.decode(body.replace('\n', "")).ok())
                .flatten();
            Some((
                name.into(),
                decoded.map_or(body.trim_end().into(), |bytes| {
                    String::from_utf8_lossy(&bytes).into()
                }),
            ))
        };
        form.extend(
            String::from_utf8_lossy(request.body())
                .replace('\r', "")
                .split(&format!("--{}", boundary.trim_matches('"')))
                .filter_map(part),
        );
    } else if content_type == "application/x-www-form-urlencoded" {
        form.extend(form_urlencoded::parse(request.body()).into_owned());
    }
    form
}

/// Builds the `describe/` document, which the official MAAS client reads before any other call.
fn build_api_description(root: &str) -> Value {
    let handler = |name: &str, path: &str, parameters: &[&str], actions: &[(&str, &str)]| {
        let action = |(name, method): &(&str, &str)| {
            let is_restful = ["read", "create", "update", "delete"].contains(name);
            json!({ "name": name, "method": method, "op": (!is_restful).then_some(name), "restful": is_restful, "doc": "" })
        };
        let path = format!("/MAAS/api/2.0/{path}");
        let actions = Value::from_iter(actions.iter().map(action));
        let auth = json!({ "name": name, "doc": "", "params": parameters, "path": path, "uri": format!("{root}{path}"), "actions": actions });
        json!({ "name": name, "anon": null, "auth": auth })
    };
    let machine_actions = [
        ("read", "GET"),
        ("update", "PUT"),
        ("deploy", "POST"),
        ("release", "POST"),
        ("power_on", "POST"),
    ];
    let resources = [
        handler(
            "MachinesHandler",
            "machines/",
            &[],
            &[("read", "GET"), ("allocate", "POST")],
        ),
        handler(
            "MachineHandler",
            "machines/{system_id}/",
            &["system_id"],
            &machine_actions,
        ),
        handler(
            "DNSResourcesHandler",
            "dnsresources/",
            &[],
            &[("read", "GET"), ("create", "POST")],
        ),
        handler(
            "DNSResourceHandler",
            "dnsresources/{id}/",
            &["id"],
            &[("update", "PUT"), ("delete", "DELETE")],
        ),
    ];
    json!({ "doc": "", "hash": "0", "resources": resources })
}

pub(super) async fn serve_dns(address: Ipv4Addr, region: Arc<Mutex<Region>>) {
    let socket = UdpSocket::bind((address, 53)).await.unwrap();
    let mut query = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut query).await {
        let reply = build_dns_response(&query[..length], &region.lock());
        let _ = socket.send_to(&reply.unwrap_or_default(), client).await;
    }
}

/// Answers a query with one question. Only type A has records.
fn build_dns_response(query: &[u8], region: &Region) -> Option<Vec<u8>> {
    let mut labels = Vec::new();
    let mut offset = 12;
    while let length @ 1.. = usize::from(*query.get(offset)?) {
        labels.push(str::from_utf8(query.get(offset + 1..offset + 1 + length)?).ok()?);
        offset += 1 + length;
    }
    let mut reply = query.get(..offset + 5)?.to_vec();
    let addresses = region.resolve_name(&labels.join("."));
    let answers = if reply[offset + 1..offset + 3] == [0, 1] {
        addresses.as_slice()
    } else {
        &[]
    };
    let code = if addresses.is_empty() { 3 } else { 0 };
    reply[2..12].copy_from_slice(&[0x85, 0x80 | code, 0, 1, 0, answers.len() as u8, 0, 0, 0, 0]);
    for address in answers {
        reply.extend(
            [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 10, 0, 4]
                .into_iter()
                .chain(address.octets()),
        );
    }
    Some(reply)
}
