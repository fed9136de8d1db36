//! Provisions and deprovisions a host's operating system.

use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::{ReconcileContext, ReconcileError};
use http::Method;
use serde_json::{Value, json};

use super::scope::{HostScope, wait_for_retry};
use super::{config_drive, power, root_device};
use crate::api::{BareMetalHost, BootMode, HostState, Image, annotation};
use crate::client::ProvisionState;
use crate::codes::HOST_IN_USE;

/// The maximum number of attempts to deploy one image.
const MAX_DEPLOY_ATTEMPTS: i32 = 5;

/// Returns whether the spec no longer requests what `status.provisioning` records. Images are
/// compared by URL only.
pub(super) fn needs_deprovisioning(
    BareMetalHost {
        metadata,
        spec,
        status,
    }: &BareMetalHost,
) -> bool {
    let provisioning_status = &status.provisioning;
    let url = provisioning_status
        .image
        .as_ref()
        .map(|image| image.url.as_str())
        .filter(|url| !url.is_empty());
    let step = provisioning_status
        .custom_deploy
        .as_ref()
        .map(|custom_deploy| custom_deploy.method.as_str())
        .filter(|step| !step.is_empty());
    !spec.specifies_os()
        || metadata.annotation(annotation::DEPROVISION).is_some()
        || url.is_some_and(|url| spec.image().is_none_or(|image| image.url != url))
        || step.is_some_and(|step| spec.get_deploy_step() != Some(step))
}

/// Returns the state for a host whose Ironic node is `active` although its status records no
/// deployment.
pub(super) fn resolve_unexpected_deployment(
    host: &BareMetalHost,
) -> Result<HostState, ReconcileError> {
    match host.metadata.annotation(annotation::DEPROVISION) {
        Some(_) => Ok(HostState::Deprovisioning),
        None if host.spec.specifies_os() => Ok(HostState::Provisioned),
        None => Err(ReconcileError::blocked(
            HOST_IN_USE,
            "the Ironic node is active, but the host has neither spec.image nor spec.customDeploy",
            format!(
                "to keep the installed system, restore spec.image or set spec.externallyProvisioned; \
                 to erase it, add the annotation {}",
                annotation::DEPROVISION
            ),
        )),
    }
}

/// Checks the image checksum and the root device hints, before any change to the host.
pub(super) fn validate_deployment(host: &BareMetalHost) -> Result<(), ReconcileError> {
    match host.spec.image() {
        Some(image) if image.lacks_checksum() => Err(ReconcileError::blocked(
            INVALID_VALUE,
            "the image has no checksum",
            "set spec.image.checksum to the checksum, or to the URL of a checksum file on the same server as the image",
        )),
        Some(image) if !image.is_live_iso() => {
            root_device::check_hints(host).map_err(ReconcileError::Blocked)
        }
        _ => Ok(()),
    }
}

/// Deploys the image, and returns `Ok` once the node is `active`.
pub(super) fn provision_host(
    scope @ HostScope { host, node, .. }: &HostScope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    scope.wait_until_idle(cx)?;
    let started_at = host.status.operation_history.provision.start;
    let is_retry = match node.get_state() {
        ProvisionState::Active => return Ok(()),
        ProvisionState::DeployFailed => {
            host.spec.image() == host.status.provisioning.image.as_ref()
        }
        _ => false,
    };
    update_failure_count(host, is_retry, cx)?;
    if host.status.provisioning_fail_count >= MAX_DEPLOY_ATTEMPTS {
        let mut blocker = scope.build_failure_blocker("provisioning", started_at);
        blocker.fix += &format!(
            ". Retries have stopped after {MAX_DEPLOY_ATTEMPTS} failures: change spec.image, or set status.provisioningFailCount to 0"
        );
        return Err(ReconcileError::Blocked(blocker));
    }
    if !matches!(
        node.get_state(),
        ProvisionState::Available | ProvisionState::DeployFailed
    ) {
        return clean_node(scope, cx);
    }

    let spec = &host.spec;
    let hints = root_device::get_hints(host);
    let mut instance_info = spec
        .image()
        .map_or(Ok(json!({})), |image| build_image_info(host, image, cx))?;
    instance_info["capabilities"] = if spec.boot_mode() == BootMode::SecureBoot {
        json!({ "secure_boot": "true" })
    } else {
        json!({})
    };
    let mut deploy_body = json!({ "target": "active" });
    let is_live_iso = spec.image().is_some_and(Image::is_live_iso);
    if !is_live_iso {
        instance_info["root_device"] = root_device::to_ironic_hints(&hints).into();
        deploy_body["configdrive"] = config_drive::build_config_drive(host, cx)?;
    }
    let deploy_interface = match spec.get_deploy_step() {
        Some(step) => {
            deploy_body["deploy_steps"] =
                json!([{ "interface": "deploy", "step": step, "priority": 80, "args": {} }]);
            "custom-agent"
        }
        None if is_live_iso => "ramdisk",
        None => "direct",
    };
    let mut fields = Vec::new();
    // Ironic rejects a change of these two fields after a failed deployment.
    if node.get_state() == ProvisionState::Available {
        fields.push(("deploy_interface", deploy_interface.into()));
        if node.instance_uuid.is_none() {
            fields.push(("instance_uuid", host.metadata.uid.as_str().into()));
        }
    }
    fields.push(("instance_info", instance_info));
    let requests = [
        node.build_patch(fields),
        node.build_request(Method::PUT, "/states/provision", deploy_body),
    ];
    scope.wait_until_boot_allowed(
        is_retry.then(|| scope.build_failure_blocker("provisioning", started_at)),
        cx,
    )?;
    cx.patch_status(*host, |BareMetalHost { status, .. }| {
        status.provisioning.image = spec.image().cloned();
        status.provisioning.root_device_hints = Some(hints);
        status.operation_history.provision.end = None;
        if !is_retry {
            status.error_count = 0;
        }
    });
    Err(scope.boot_ramdisk("provision the host", requests, cx))
}

/// Resets `status.provisioningFailCount` for a new image, or increments it if the last attempt
/// `has_failed`. Returns `Ok` if the status is up to date. The operation's end time records that a
/// failure has been counted.
fn update_failure_count(
    host: &BareMetalHost,
    has_failed: bool,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if host.status.last_attempted_image.as_ref() != host.spec.image() {
        cx.patch_status(host, |BareMetalHost { spec, status, .. }| {
            status.last_attempted_image = spec.image().cloned();
            status.provisioning_fail_count = 0;
        });
    } else if has_failed && host.status.operation_history.provision.end.is_none() {
        let now = cx.now();
        cx.patch_status(host, |BareMetalHost { status, .. }| {
            status.provisioning_fail_count = status.provisioning_fail_count.saturating_add(1);
            status.operation_history.provision.end = Some(now);
        });
    } else {
        return Ok(());
    }
    Err(ReconcileError::Requeue)
}

/// Returns the fields of the node's `instance_info` that describe `image`.
fn build_image_info(
    host: &BareMetalHost,
    image: &Image,
    cx: &mut ReconcileContext,
) -> Result<Value, ReconcileError> {
    if image.is_live_iso() {
        return Ok(json!({ "boot_iso": image.url }));
    }
    let mut instance_info = json!({ "image_source": image.url });
    match image.checksum_type.as_str() {
        _ if image.checksum.is_empty() => {}
        "" | "auto" => instance_info["image_checksum"] = image.checksum.as_str().into(),
        algorithm => {
            instance_info["image_os_hash_algo"] = algorithm.into();
            instance_info["image_os_hash_value"] = image.checksum.as_str().into();
        }
    }
    if let Some(format) = image.format {
        instance_info["image_disk_format"] = json!(format);
    }
    if image.is_oci() && !image.oci_auth_secret_name.is_empty() {
        instance_info["image_pull_secret"] =
            config_drive::read_registry_credentials(host, image, cx)?.into();
    }
    Ok(instance_info)
}

/// Returns `Ok` once the host is deprovisioned and its operating system cannot be running, so that
/// its IP addresses can be reallocated.
pub(super) fn deprovision_host(
    scope @ HostScope { host, node, .. }: &HostScope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let can_abort_deployment = node.get_state() == ProvisionState::Deploying
        && node.is_waiting_for_ramdisk()
        && !node.is_locked();
    if !can_abort_deployment {
        scope.wait_until_idle(cx)?;
    }
    match node.get_state() {
        ProvisionState::Available => {
            if !host.spec.disable_power_off {
                power::set_power_state(
                    host,
                    &scope.node_query,
                    node,
                    power::DesiredPowerState::HardOff,
                    cx,
                )?;
            }
            cx.remove_annotation(*host, annotation::DEPROVISION);
            return Ok(());
        }
        ProvisionState::Active | ProvisionState::Deploying | ProvisionState::DeployFailed => {}
        ProvisionState::Error => wait_for_retry(
            host,
            scope.build_failure_blocker(
                "deprovisioning",
                host.status.operation_history.deprovision.start,
            ),
            cx,
        )?,
        _ => return clean_node(scope, cx),
    }
    Err(scope.send_requests(
        "deprovision the host",
        [node.build_provision_request("deleted")],
        cx,
    ))
}

/// Moves a node without a deployment to `available`, through Ironic's cleaning.
fn clean_node(
    scope @ HostScope { host, node, .. }: &HostScope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let mut requests = Vec::new();
    match node.get_state() {
        ProvisionState::Manageable => {
            scope.wait_until_boot_allowed(None, cx)?;
            return Err(scope.boot_ramdisk(
                "clean the host",
                [node.build_provision_request("provide")],
                cx,
            ));
        }
        ProvisionState::CleanFailed => {
            let history = &host.status.operation_history;
            wait_for_retry(
                host,
                scope.build_failure_blocker(
                    "cleaning",
                    history.provision.start.max(history.deprovision.start),
                ),
                cx,
            )?;
            if node.maintenance {
                requests.push(node.build_request(Method::DELETE, "/maintenance", Value::Null));
            }
        }
        _ => {}
    }
    requests.push(
        node.build_provision_request(if node.get_state() == ProvisionState::Error {
            "deleted"
        } else {
            "manage"
        }),
    );
    Err(scope.send_requests("make the host manageable", requests, cx))
}
