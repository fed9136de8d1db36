//! Resolves image, SSH key and server type names. These lookups create nothing, so an invalid name
//! is reported before a server is billed.

use capyard_manifest::codes::UNSUPPORTED;
use capyard_provider_sdk::codes::IMAGE_MISSING;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::constraints::{IMAGE_LABEL, InvalidName, validate_image_name};
use crate::api::{self, HCloudMachineSpec};
use crate::client::resources::{Image, ServerType, SshKey};
use crate::client::{GetQuery, ListQuery};
use crate::codes::{IMAGE_AMBIGUOUS, IMAGE_ARCHITECTURE, SERVER_TYPE_UNKNOWN, SSH_KEY_MISSING};
use crate::controllers::scope::ClusterScope;

/// The IDs that a create-server request references.
pub(super) struct ResolvedServerInputs {
    pub image_id: i64,
    pub ssh_key_ids: Vec<i64>,
}

/// Resolves the image and the SSH keys of `spec`.
pub(super) fn resolve_server_inputs(
    scope: &ClusterScope,
    spec: &HCloudMachineSpec,
    cx: &mut ReconcileContext,
) -> Result<ResolvedServerInputs, ReconcileError> {
    let Some(image_name) = &spec.image_name else {
        return Err(ReconcileError::blocked(
            UNSUPPORTED,
            "capyard does not support imageURL",
            "create a snapshot of the image, and set imageName to the snapshot's name or ID",
        ));
    };
    let image_id = resolve_image_id(scope, image_name, &spec.kind, cx)?;
    let mut ssh_key_ids = Vec::new();
    for api::SshKey { name, .. } in list_ssh_keys(scope, spec) {
        let matching_keys = cx.run_query(ListQuery::<SshKey>::by_name(&scope.client, &name))??;
        let Some(ssh_key) = matching_keys.first() else {
            return Err(ReconcileError::blocked(
                SSH_KEY_MISSING,
                format!("the project has no SSH key named {name}"),
                "add the key to the project, or remove the key from sshKeys; Talos needs no SSH key",
            ));
        };
        ssh_key_ids.push(ssh_key.id);
    }
    Ok(ResolvedServerInputs {
        image_id,
        ssh_key_ids,
    })
}

/// Returns the keys of `spec`, or else those of the cluster, plus the key that the Secret names.
pub(super) fn list_ssh_keys(scope: &ClusterScope, spec: &HCloudMachineSpec) -> Vec<api::SshKey> {
    let cluster_spec = &scope.hetzner_cluster.spec;
    let mut keys = if spec.ssh_keys.is_empty() {
        cluster_spec.ssh_keys.hcloud.clone()
    } else {
        spec.ssh_keys.clone()
    };
    if let Some(name) = scope
        .secret
        .get_str(&cluster_spec.hetzner_secret_ref.key.ssh_key)
        .map(str::trim)
        && !name.is_empty()
        && keys.iter().all(|key| key.name != name)
    {
        keys.push(api::SshKey {
            name: name.into(),
            ..api::SshKey::default()
        });
    }
    keys
}

pub(super) fn get_server_type(
    scope: &ClusterScope,
    name: &str,
    cx: &mut ReconcileContext,
) -> Result<ServerType, ReconcileError> {
    let server_types = cx.run_query(ListQuery::<ServerType>::by_name(&scope.client, name))??;
    server_types
        .first()
        .filter(|_| !name.is_empty())
        .cloned()
        .ok_or_else(|| {
            ReconcileError::blocked(
                SERVER_TYPE_UNKNOWN,
                format!("Hetzner has no server type {name:?}"),
                "use a server type that `hcloud server-type list` shows",
            )
        })
}

/// Returns the image whose ID is `name`, or else the images with that label value or name.
fn find_images(
    scope: &ClusterScope,
    name: &str,
    cx: &mut ReconcileContext,
) -> Result<Vec<Image>, ReconcileError> {
    let client = &scope.client;
    if let Ok(id) = name.parse()
        && let Some(image) = cx.run_query(GetQuery::<Image>::new(client, id))??
    {
        return Ok(vec![image]);
    }
    let mut images = Vec::new();
    let label_selector = format!("{IMAGE_LABEL}=={name}");
    for query in [
        ListQuery::<Image>::by_label(client, &label_selector),
        ListQuery::by_name(client, name),
    ] {
        images.extend(cx.run_query(query)??.iter().cloned());
    }
    Ok(images)
}

/// Returns the ID of the only image that matches `name` and the architecture of `type_name`.
fn resolve_image_id(
    scope: &ClusterScope,
    name: &str,
    type_name: &str,
    cx: &mut ReconcileContext,
) -> Result<i64, ReconcileError> {
    if let Err(InvalidName { cause, fix }) = validate_image_name(name) {
        return Err(ReconcileError::blocked(IMAGE_MISSING, cause, fix));
    }
    let architecture = get_server_type(scope, type_name, cx)?.architecture;
    let images = find_images(scope, name, cx)?;
    let compatible_images = Vec::from_iter(
        images
            .iter()
            .filter(|image| image.architecture == architecture),
    );
    match (compatible_images.as_slice(), images.first()) {
        ([image], _) if image.status == "available" => Ok(image.id),
        ([image], _) => Err(ReconcileError::waiting(format_args!(
            "image {name}, which is {}",
            image.status
        ))),
        (
            [],
            Some(Image {
                architecture: image_architecture,
                ..
            }),
        ) => Err(ReconcileError::blocked(
            IMAGE_ARCHITECTURE,
            format!(
                "image {name} is for {image_architecture}, and the type {type_name} needs one for {architecture}"
            ),
            format!(
                "use a server type for {image_architecture}, or upload a snapshot for {architecture}"
            ),
        )),
        ([], None) => Err(ReconcileError::blocked(
            IMAGE_MISSING,
            format!("the project has no image {name}"),
            format!("upload a snapshot for {architecture}, and label it {IMAGE_LABEL}={name}"),
        )),
        _ => {
            let ids = Vec::from_iter(compatible_images.iter().map(|image| image.id.to_string()))
                .join(", ");
            Err(ReconcileError::blocked(
                IMAGE_AMBIGUOUS,
                format!("the images {ids} all match {name}"),
                format!(
                    "remove the label {IMAGE_LABEL} from all but one, or set imageName to an image ID"
                ),
            ))
        }
    }
}
