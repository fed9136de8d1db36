//! Resolves a KubeadmConfig's Secret references, and renders its file templates.

use capyard_api::{Cluster, Resource};
use capyard_controller_util::bootstrap::cloud_config::{encode_file_content, read_secret_key};
use capyard_controller_util::codes::TEMPLATE_INVALID;
use capyard_controller_util::template;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::{Value, json};

use crate::api::{ContentFormat, KubeadmConfig, KubeadmConfigSpec};

pub(super) fn resolve_sources(
    config: &KubeadmConfig,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<KubeadmConfigSpec, ReconcileError> {
    let mut spec = config.spec.clone();
    for file in &mut spec.files {
        if let Some(source) = file.content_from.take() {
            file.content = Some(encode_file_content(
                read_secret_key(config.namespace(), &source.secret, cx)?,
                &mut file.encoding,
            ));
        }
        if file.content_format == Some(ContentFormat::Template) {
            let content = file.content.as_deref().unwrap_or_default();
            let rendered_content =
                template::render_in_background(content, get_template_variables(cluster, cx)?, cx)?;
            // The template error is discarded, because it could quote content from a Secret.
            file.content = Some(rendered_content.map_err(|_| {
                let fix =
                    "use only {{ .controlPlane.version }}, or set the file's contentFormat to Raw";
                ReconcileError::blocked(
                    TEMPLATE_INVALID,
                    format!("the file {} is not a valid template", file.path),
                    fix,
                )
            })?);
        }
    }
    for user in &mut spec.users {
        if let Some(source) = user.passwd_from.take() {
            user.passwd = Some(
                String::from_utf8_lossy(&read_secret_key(config.namespace(), &source.secret, cx)?)
                    .trim_end()
                    .into(),
            );
        }
    }
    Ok(spec)
}

fn get_template_variables(
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<Value, ReconcileError> {
    let control_plane = cluster
        .spec
        .control_plane_ref
        .as_ref()
        .map(|reference| cx.get_provider_object(cluster.namespace(), reference))
        .transpose()?
        .flatten();
    let version = control_plane
        .as_ref()
        .and_then(|control_plane| control_plane.version());
    Ok(version.map_or_else(
        || json!({}),
        |version| json!({ "controlPlane": { "version": version } }),
    ))
}
