//! Registers a host as an Ironic node. Every reconcile checks the node, so a lost database is
//! rebuilt.

use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_api::names::fnv32;
use capyard_findings::Blocker;
use capyard_provider_sdk::codes::{CREDENTIALS_MISSING, PROVIDER_REFUSED};
use capyard_runtime::{ReconcileContext, ReconcileError};
use http::Method;
use serde_json::{Value, json};

use super::deletion::MAINTENANCE_REASON;
use super::finalizer::SECRET_FINALIZER;
use super::scope::{HostScope, run_action, wait_for_retry};
use crate::api::{
    AutomatedCleaningMode, BareMetalHost, BootMode, CredentialsStatus, HostState, NameRef,
};
use crate::client::bmc::{Bmc, BmcCredentials, NETWORK_BOOT_INTERFACE};
use crate::client::{IronicClient, IronicRequest, Node, NodeQuery, ProvisionState};
use crate::codes::{BMC_CREDENTIALS_REFUSED, BMC_UNREACHABLE};

/// The key in a node's `extra` for a digest of its settings. Ironic masks the BMC password, so the
/// settings cannot be compared directly.
const SETTINGS_DIGEST_KEY: &str = "capyard_settings";
/// The key in a node's `extra` that is `true` if the host was not provisioned when the node was
/// created.
pub(super) const EMPTY_HOST_KEY: &str = "capyard_blank";

/// Creates the host's node and port if they are missing, and updates the node's settings.
pub(super) fn ensure_node(
    host: &BareMetalHost,
    bmc: &Bmc,
    node_query: &NodeQuery,
    node: Option<Node>,
    cx: &mut ReconcileContext,
) -> Result<Node, ReconcileError> {
    let (credentials, credentials_status) = read_bmc_credentials(host, cx)?;
    // The digest covers the Secret's resource version instead of the credentials.
    let digest_input = json!([
        build_node_fields(host, bmc, node_query, &BmcCredentials::default()),
        credentials_status
    ]);
    let digest = Value::from(format!(
        "{:08x}",
        fnv32(digest_input.to_string().as_bytes())
    ));
    let send_request = |operation, request, cx: &mut ReconcileContext| {
        run_action(host, node_query.build_action(operation, [request]), cx)
    };

    let Some(node) = node else {
        let is_empty = !matches!(
            host.state(),
            HostState::Provisioned | HostState::ExternallyProvisioned
        );
        let mut body = build_node_fields(host, bmc, node_query, &credentials);
        body["extra"] = json!({ SETTINGS_DIGEST_KEY: digest, EMPTY_HOST_KEY: is_empty });
        cx.patch_status(host, |host| {
            host.status.tried_credentials = credentials_status
        });
        return Err(send_request(
            "register the host",
            IronicRequest {
                method: Method::POST,
                path: "nodes".into(),
                body,
            },
            cx,
        ));
    };
    if node.is_transitioning() || node.is_locked() {
        Ok(node)
    } else if node.extra[SETTINGS_DIGEST_KEY] != digest {
        cx.patch_status(host, |host| {
            host.status.tried_credentials = credentials_status;
            host.status.error_count = 0;
            host.status.provisioning_fail_count = 0;
        });
        let patch = build_settings_patch(
            &node,
            build_node_fields(host, bmc, node_query, &credentials),
            digest,
        );
        Err(send_request("update the node's settings", patch, cx))
    } else if !node.has_port {
        let body =
            json!({ "node_uuid": node.uuid, "address": node_query.mac, "pxe_enabled": true });
        let request = IronicRequest {
            method: Method::POST,
            path: "ports".into(),
            body,
        };
        Err(send_request(
            "create a port for the boot MAC address",
            request,
            cx,
        ))
    } else {
        Ok(node)
    }
}

/// Builds the patch that sets `fields` and the settings `digest` on `node`.
fn build_settings_patch(node: &Node, mut fields: Value, digest: Value) -> IronicRequest {
    // Ironic allows a change of the driver or an interface only in these states.
    let can_change_driver = matches!(
        node.get_state(),
        ProvisionState::Enrolled | ProvisionState::Manageable | ProvisionState::Available
    );
    let is_mutable =
        |field: &str| can_change_driver || (field != "driver" && !field.ends_with("_interface"));
    let properties = fields["properties"].take();
    let entries = list_prefixed_entries(&fields, "")
        .filter(|(field, value)| is_mutable(field) && !value.is_null())
        .chain(list_prefixed_entries(&properties, "properties/"))
        .chain([(format!("extra/{SETTINGS_DIGEST_KEY}"), digest)]);
    let mut patch = node.build_patch(entries);
    if can_change_driver && fields["driver"] != node.driver.as_str() {
        patch.path += "?reset_interfaces=true";
    }
    patch
}

fn list_prefixed_entries<'a>(
    object: &'a Value,
    prefix: &'a str,
) -> impl Iterator<Item = (String, Value)> {
    object
        .as_object()
        .into_iter()
        .flatten()
        .map(move |(key, value)| (format!("{prefix}{key}"), value.clone()))
}

/// Reads the Secret in `spec.bmc.credentialsName`, and adds the finalizer to it.
fn read_bmc_credentials(
    host: &BareMetalHost,
    cx: &mut ReconcileContext,
) -> Result<(BmcCredentials, CredentialsStatus), ReconcileError> {
    let name = host
        .spec
        .bmc
        .as_ref()
        .map_or("", |bmc| &bmc.credentials_name);
    let build_error = |problem: &str| {
        let fix = format!(
            "create the Secret in namespace {}, with the BMC's credentials under the keys username and password",
            host.namespace()
        );
        ReconcileError::blocked(CREDENTIALS_MISSING, format!("Secret {name} {problem}"), fix)
    };
    let secret = cx
        .get::<Secret>(host.namespace(), name)?
        .ok_or_else(|| build_error("does not exist"))?;
    let read_key = |key| {
        secret
            .get_str(key)
            .map(str::trim)
            .ok_or_else(|| build_error(&format!("has no {key}")))
    };
    let credentials = BmcCredentials {
        username: read_key("username")?.into(),
        password: read_key("password")?.into(),
    };
    SECRET_FINALIZER.add_to_secret(&secret, host, cx);
    let credentials_version = secret.metadata.resource_version.clone();
    Ok((
        credentials,
        CredentialsStatus {
            credentials: NameRef::from_object(secret.as_ref()),
            credentials_version,
        },
    ))
}

/// Returns the node fields that follow from the host's spec and the manager's settings.
fn build_node_fields(
    host: &BareMetalHost,
    bmc: &Bmc,
    node_query: &NodeQuery,
    credentials: &BmcCredentials,
) -> Value {
    let spec = &host.spec;
    let verify_certificate = !spec
        .bmc
        .as_ref()
        .is_some_and(|bmc| bmc.disable_certificate_verification);
    let mut fields = bmc.build_interface_fields();
    fields["name"] = node_query.name.as_str().into();
    fields["driver_info"] = bmc.build_driver_info(credentials, verify_certificate);
    for (field, url) in select_ramdisk_images(&node_query.ironic, bmc) {
        fields["driver_info"][field] = url.into();
    }
    fields["automated_clean"] =
        (spec.automated_cleaning_mode != Some(AutomatedCleaningMode::Disabled)).into();
    fields["disable_power_off"] = spec.disable_power_off.into();
    fields["properties"]["capabilities"] = match spec.boot_mode() {
        BootMode::Uefi => "boot_mode:uefi",
        BootMode::SecureBoot => "boot_mode:uefi,secure_boot:true",
        BootMode::Legacy => "boot_mode:bios",
    }
    .into();
    if !spec.architecture.is_empty() {
        fields["properties"]["cpu_arch"] = spec.architecture.as_str().into();
    }
    fields
}

/// Returns the deploy ISO if one is configured and `bmc` can boot it, and otherwise the kernel and
/// the ramdisk.
fn select_ramdisk_images<'a>(
    ironic: &'a IronicClient,
    bmc: &Bmc,
) -> impl Iterator<Item = (&'static str, &'a str)> {
    let images = &ironic.settings().ramdisk_images;
    let uses_iso = bmc.boot_interface != NETWORK_BOOT_INTERFACE
        && images.iter().any(|(field, _)| *field == "deploy_iso");
    images
        .iter()
        .filter(move |(field, _)| (*field == "deploy_iso") == uses_iso)
        .map(|(field, url)| (*field, url.as_str()))
}

/// Returns a blocker while the node is on hold or in rescue. Only an operator may end those states,
/// because data recovery may be in progress.
pub(super) fn check_node_not_suspended(node: &Node) -> Result<(), ReconcileError> {
    if node.get_state() != ProvisionState::Suspended {
        return Ok(());
    }
    let state = &node.provision_state;
    let last_error = node.get_last_error();
    let verb = match state.as_str() {
        "service failed" => "abort",
        _ if state.ends_with("hold") => "unhold",
        _ => "unrescue",
    };
    let separator = if last_error.is_empty() { "" } else { ": " };
    let cause = format!("the Ironic node is in the state {state}{separator}{last_error}");
    let fix = format!(
        "to resume the host, run `baremetal node {verb} {}`",
        node.uuid
    );
    Err(ReconcileError::blocked(PROVIDER_REFUSED, cause, fix))
}

/// Returns `Ok` once Ironic has verified its access to the BMC, unless the node is in maintenance.
pub(super) fn verify_bmc_access(
    scope @ HostScope { host, node, .. }: &HostScope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if node.is_unverified() {
        scope.wait_until_idle(cx)?;
        if !node.get_last_error().is_empty() {
            wait_for_retry(host, build_bmc_blocker(scope), cx)?;
        }
        return Err(scope.send_requests(
            "verify access to the BMC",
            [node.build_provision_request("manage")],
            cx,
        ));
    }
    let reason = node
        .maintenance_reason
        .as_deref()
        .unwrap_or("no reason is set");
    match node.fault.as_deref() {
        _ if !node.maintenance => {}
        // The retry of the failed cleaning ends this maintenance.
        Some("clean failure") => {}
        Some("power failure") => return Err(ReconcileError::Blocked(build_bmc_blocker(scope))),
        _ if reason == MAINTENANCE_REASON => {
            return Err(scope.send_requests(
                "take the node out of maintenance",
                [node.build_request(Method::DELETE, "/maintenance", Value::Null)],
                cx,
            ));
        }
        _ => {
            let fix = format!(
                "when the maintenance is complete, run `baremetal node maintenance unset {}`",
                node.uuid
            );
            return Err(ReconcileError::blocked(
                PROVIDER_REFUSED,
                format!("the Ironic node is in maintenance: {reason}"),
                fix,
            ));
        }
    }
    cx.patch_status(*host, |host| {
        host.status.good_credentials = host.status.tried_credentials.clone()
    });
    Ok(())
}

fn build_bmc_blocker(
    HostScope {
        host, bmc, node, ..
    }: &HostScope,
) -> Blocker {
    const AUTHENTICATION_ERROR_PHRASES: [&str; 5] = [
        "code 401",
        "code 403",
        "unauthorized",
        "invalid credentials",
        "authentication",
    ];
    let secret_name = host
        .spec
        .bmc
        .as_ref()
        .map_or("", |bmc| &bmc.credentials_name);
    let root_error = node.get_root_error();
    if AUTHENTICATION_ERROR_PHRASES
        .iter()
        .any(|phrase| node.get_last_error().to_lowercase().contains(phrase))
    {
        let fix = format!("correct the username and the password in Secret {secret_name}");
        return Blocker::new(
            BMC_CREDENTIALS_REFUSED,
            format!(
                "the BMC at {} rejected the credentials: {root_error}",
                bmc.host()
            ),
            fix,
        );
    }
    let fix = if root_error.contains("CERTIFICATE_VERIFY_FAILED") {
        "add the BMC's CA to Ironic's trust store, or set spec.bmc.disableCertificateVerification"
            .into()
    } else if bmc.is_ipmi() {
        // With IPMI, wrong credentials and a wrong address give the same error.
        format!(
            "check spec.bmc.address, the credentials in Secret {secret_name}, and that IPMI over LAN is enabled"
        )
    } else {
        "check that Ironic can connect to spec.bmc.address, and that /redfish/v1/Systems lists its path".into()
    };
    Blocker::new(
        BMC_UNREACHABLE,
        format!("Ironic cannot use the BMC at {}: {root_error}", bmc.host()),
        fix,
    )
}

/// Makes the node `active` for a host that is already provisioned. Adoption changes neither its
/// disks nor its power state.
pub(super) fn adopt_node(
    scope @ HostScope { host, node, .. }: &HostScope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let target = match node.get_state() {
        ProvisionState::Active => return Ok(()),
        _ if node.is_transitioning() || node.is_locked() => return scope.wait_until_idle(cx),
        ProvisionState::Manageable => "adopt",
        ProvisionState::AdoptFailed => {
            wait_for_retry(host, scope.build_failure_blocker("adoption", None), cx)
                .map(|()| "adopt")?
        }
        _ => "manage",
    };
    let mut requests = Vec::new();
    // Ironic ejects the virtual media unless the node records that the host runs from a live ISO.
    if node.get_state() == ProvisionState::Manageable
        && let Some(image) = &host.status.provisioning.image
        && image.is_live_iso()
    {
        let instance_info = json!({ "boot_iso": image.url });
        requests.push(node.build_patch([
            ("deploy_interface", "ramdisk".into()),
            ("instance_info", instance_info),
        ]));
    }
    requests.push(node.build_provision_request(target));
    Err(scope.send_requests("adopt the running host", requests, cx))
}
