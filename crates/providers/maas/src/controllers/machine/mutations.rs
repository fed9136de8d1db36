//! Builds the mutations that allocate, deploy, power on and release a machine.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_api::{Machine, Resource};
use capyard_findings::Failure;
use capyard_provider_sdk::codes::IMAGE_MISSING;
use capyard_provider_sdk::{BootstrapData, MachineScope};
use capyard_runtime::{Query, ReconcileContext, ReconcileError};
use http::Method;

use crate::api::MaasMachineSpec;
use crate::client::{ApiCall, Host, HostQuery, Mutation, extract_error_message};
use crate::codes::NO_MACHINE_MATCHES;

/// Allocates a machine that satisfies `spec`, under the agent name of `query`.
pub(super) fn build_allocation(
    query: &HostQuery,
    spec: &MaasMachineSpec,
    scope: &MachineScope,
) -> Mutation {
    let zone = Some(&spec.failure_domain)
        .filter(|zone| !zone.is_empty())
        .or(scope.machine.spec.failure_domain.as_ref());
    let mut form = vec![
        ("cpu_count", spec.min_cpu.to_string()),
        ("mem", spec.min_memory.to_string()),
        ("storage", spec.min_disk_size.unwrap_or(0).to_string()),
        ("zone", zone.cloned().unwrap_or_default()),
        ("pool", spec.resource_pool.clone().unwrap_or_default()),
        ("system_id", spec.system_id.clone()),
    ];
    form.retain(|(name, value)| {
        !value.is_empty() && (value != "0" || ["zone", "pool"].contains(name))
    });
    form.extend(
        spec.tags
            .iter()
            .filter(|tag| !tag.is_empty())
            .map(|tag| ("tags", tag.clone())),
    );

    let constraints =
        String::from_iter(form.iter().map(|(name, value)| format!(" {name}={value}")));
    let description = format!(
        "allocate a machine{}{constraints}",
        if constraints.is_empty() { "" } else { " with" }
    );
    form.push(query.to_agent_parameter());
    let call = ApiCall {
        method: Method::POST,
        path: "machines/?op=allocate".into(),
        form,
    };
    let mut mutation = Mutation::new(&query.region, description, call, query.query_key());
    mutation.map_error = |response, description| {
        if response.status != 409 {
            return None;
        }
        let cause = format!("cannot {description}: no Ready machine matches");
        let fix = "commission or release a machine, or relax the constraints in a template with a new name";
        Some(Failure::blocked(NO_MACHINE_MATCHES, cause, fix))
    };
    mutation
}

/// Deploys `host`. The request repeats the agent name, because MAAS implicitly allocates a machine
/// that was released in the meantime.
pub(super) fn build_deployment(
    query: &HostQuery,
    host: &Host,
    spec: &MaasMachineSpec,
    bootstrap_data: &BootstrapData,
) -> Mutation {
    let mut form = vec![
        ("distro_series", spec.image.clone()),
        (
            "user_data",
            BASE64_STANDARD.encode(bootstrap_data.as_bytes()),
        ),
        query.to_agent_parameter(),
    ];
    if spec.deploy_in_memory {
        form.push(("ephemeral_deploy", "true".into()));
    }

    // By default the kubelet fails to start if swap is enabled.
    let disable_swap = ApiCall {
        method: Method::PUT,
        path: host.api_path(),
        form: vec![("swap_size", "0".into())],
    };
    let description = format!("deploy {} on {}", spec.image, host.hostname);
    let mut mutation = Mutation::for_host(query, host, description, disable_swap);
    mutation.calls.push(host.build_operation("deploy", form));
    mutation.map_error = |response, description| {
        let is_image_error = response.status == 400
            && ["distro_series", "osystem"]
                .iter()
                .any(|field| response.body.contains(field));
        if !is_image_error {
            return None;
        }
        let cause = format!("cannot {description}: {}", extract_error_message(response));
        let fix = "sync or upload the image under Images in MAAS, or set another image in a template with a new name";
        Some(Failure::blocked(IMAGE_MISSING, cause, fix))
    };
    mutation
}

pub(super) fn build_release(query: &HostQuery, host: &Host) -> Mutation {
    let call = host.build_operation("release", vec![("comment", "Released by capyard".into())]);
    Mutation::for_host(query, host, format!("release {}", host.hostname), call)
}

/// Powers `host` on. The request repeats the user data, because MAAS replaces the stored copy on
/// every start, and deletes it if the request has none.
pub(super) fn build_power_on_mutation(
    query: &HostQuery,
    host: &Host,
    machine: &Machine,
    cx: &mut ReconcileContext,
) -> Result<Mutation, ReconcileError> {
    let secret_name = machine.spec.bootstrap.data_secret_name.as_ref();
    let bootstrap_secret = secret_name
        .map(|name| cx.get::<Secret>(machine.namespace(), name))
        .transpose()?
        .flatten();
    let user_data = bootstrap_secret
        .as_ref()
        .and_then(|bootstrap_secret| bootstrap_secret.get_bytes(secret::VALUE));
    let form = Vec::from_iter(user_data.map(|bytes| ("user_data", BASE64_STANDARD.encode(bytes))));
    Ok(Mutation::for_host(
        query,
        host,
        format!("power on {}", host.hostname),
        host.build_operation("power_on", form),
    ))
}
