//! Renders one machine's metadata and network data from a Metal3DataTemplate.
//!
//! ```text
//! Metal3Machine ─► Metal3DataClaim ─► Metal3Data, with an index ─┬─► a claim for each pool
//!                                                                └─► two Secrets, written once
//! ```
//!
//! The Metal3Machine controller creates all of these objects. A finalizer keeps each claim and the
//! Metal3Data until the host is deprovisioned.

mod claims;
mod network;
mod ownership;
mod render;
mod template;

use std::collections::BTreeSet;
use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::ipam::{self, IPAddressClaim};
use capyard_api::{Machine, Resource};
use capyard_findings::Source;
use capyard_manifest::{parse_values, to_yaml};
use capyard_runtime::{Access, ReconcileContext, ReconcileError};
use serde_json::{Map, Value};

use self::ownership::{
    CLAIM_FINALIZER, DATA_FINALIZER, build_owned_metadata, check_owner, delete_objects, is_owned_by,
};
use self::render::Renderer;
pub(crate) use self::template::DataTemplateReconciler;
use crate::api::{
    BareMetalHost, DataClaimSpec, DataSpec, IPAddress, IPClaim, IPPool, Metal3Data,
    Metal3DataClaim, Metal3DataTemplate, Metal3Machine, NameRef,
};
use crate::field_index;

pub(crate) const META_DATA_KEY: &str = "metaData";
pub(crate) const NETWORK_DATA_KEY: &str = "networkData";

/// Returns the permissions that a controller needs to call this module's functions.
pub(crate) fn build_access() -> Access {
    Access::default()
        .watch_with_predicate::<Metal3DataTemplate>()
        .manage::<Secret>()
        .manage::<Metal3DataClaim>()
        .patch_status::<Metal3DataClaim>()
        .manage::<Metal3Data>()
        .patch_status::<Metal3Data>()
        .manage::<IPClaim>()
        .manage::<IPAddressClaim>()
        .watch_with_predicate::<IPPool>()
        .read::<IPAddress>()
        .read::<ipam::IPAddress>()
}

/// Parses the last document of `yaml`. Returns `None` unless it is a valid map.
pub(crate) fn parse_yaml_map(yaml: &str) -> Option<Map<String, Value>> {
    match parse_values(&Source::new("", yaml)).ok()?.pop()? {
        Value::Object(map) => Some(map),
        _ => None,
    }
}

/// Returns the Metal3Data of the Metal3Machine named `machine_name`.
pub(crate) fn get_machine_data(
    namespace: &str,
    machine_name: &str,
    cx: &mut ReconcileContext,
) -> Result<Option<Arc<Metal3Data>>, ReconcileError> {
    Ok(cx
        .list_by_index(namespace, field_index::CLAIM, machine_name)?
        .into_iter()
        .next())
}

/// Returns the metadata Secret and the network data Secret, and renders each that is missing. A
/// Secret in the Metal3Machine's spec takes precedence over the data template.
pub(crate) fn ensure_data_secrets(
    metal3_machine: &Metal3Machine,
    machine: &Machine,
    host: &BareMetalHost,
    cx: &mut ReconcileContext,
) -> Result<[NameRef; 2], ReconcileError> {
    let namespace = metal3_machine.namespace();
    let mut secret_refs = [
        metal3_machine.spec.meta_data.clone(),
        metal3_machine.spec.network_data.clone(),
    ];
    let Some(template_name) = metal3_machine.spec.data_template.name() else {
        return Ok(secret_refs);
    };
    let template = cx.get_required::<Metal3DataTemplate>(namespace, template_name)?;
    let claim = ensure_data_claim(metal3_machine, &template, cx)?;
    let Some(data) = get_machine_data(namespace, metal3_machine.name(), cx)? else {
        create_data(metal3_machine, &claim, &template, cx)?;
        return Err(ReconcileError::Requeue);
    };
    cx.patch_status(claim.as_ref(), |claim| {
        claim.status.rendered_data = NameRef::from_object(data.as_ref())
    });

    let rendered_refs = [
        (META_DATA_KEY, &data.spec.meta_data),
        (NETWORK_DATA_KEY, &data.spec.network_data),
    ];
    for (secret_ref, (key, rendered_ref)) in secret_refs.iter_mut().zip(rendered_refs) {
        if secret_ref.name().is_some() {
            continue;
        }
        let Some(secret_name) = rendered_ref.name() else {
            continue;
        };
        secret_ref.clone_from(rendered_ref);
        if let Some(existing_secret) = cx.get::<Secret>(namespace, secret_name)? {
            check_owner(existing_secret.as_ref(), data.as_ref())?;
            continue;
        }
        let mut renderer = Renderer {
            metal3_machine,
            machine,
            host,
            index: data.spec.index.unwrap_or(0),
            claim_address: &mut |pool| claims::claim_address(pool, &data, host, cx),
        };
        let content = match key {
            META_DATA_KEY => {
                renderer.render_meta_data(&template.spec.meta_data.clone().unwrap_or_default())?
            }
            _ => renderer
                .render_network_data(&template.spec.network_data.clone().unwrap_or_default())?,
        };
        let secret = Secret::new(build_owned_metadata(data.as_ref(), secret_name, None))
            .with_data(key, to_yaml(&content));
        cx.create(&Secret {
            type_: "infrastructure.cluster.x-k8s.io/secret".into(),
            ..secret
        });
    }
    cx.patch_status(data.as_ref(), |data| data.status.ready = true);
    Ok(secret_refs)
}

fn ensure_data_claim(
    metal3_machine: &Metal3Machine,
    template: &Metal3DataTemplate,
    cx: &mut ReconcileContext,
) -> Result<Arc<Metal3DataClaim>, ReconcileError> {
    let Some(claim) =
        cx.get::<Metal3DataClaim>(metal3_machine.namespace(), metal3_machine.name())?
    else {
        cx.create(&Metal3DataClaim {
            metadata: build_owned_metadata(
                metal3_machine,
                metal3_machine.name(),
                Some(CLAIM_FINALIZER),
            ),
            spec: DataClaimSpec {
                template: NameRef::from_object(template),
            },
            ..Default::default()
        });
        return Err(ReconcileError::Requeue);
    };
    check_owner(claim.as_ref(), metal3_machine)?;
    Ok(claim)
}

/// Creates a Metal3Data with the template's lowest free index. The index is part of the name, so if
/// two machines select the same index, one create conflicts and is retried.
fn create_data(
    metal3_machine: &Metal3Machine,
    claim: &Metal3DataClaim,
    template: &Metal3DataTemplate,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let existing_data = cx.list_by_index::<Metal3Data>(
        template.namespace(),
        field_index::TEMPLATE,
        template.name(),
    )?;
    let used_indexes = BTreeSet::from_iter(
        existing_data
            .iter()
            .map(|data| data.spec.index.unwrap_or(0)),
    );
    let index = (0..i32::MAX)
        .find(|index| !used_indexes.contains(index))
        .unwrap_or_default();
    let build_secret_ref = |suffix: &str| NameRef {
        name: format!("{}-{suffix}", metal3_machine.name()),
        namespace: metal3_machine.namespace().into(),
    };
    let mut spec = DataSpec {
        claim: NameRef::from_object(claim),
        template: NameRef::from_object(template),
        index: Some(index),
        ..Default::default()
    };
    if template.spec.meta_data.is_some() {
        spec.meta_data = build_secret_ref("metadata");
    }
    if template.spec.network_data.is_some() {
        spec.network_data = build_secret_ref("networkdata");
    }
    let metadata = build_owned_metadata(
        claim,
        &format!("{}-{index}", template.name()),
        Some(DATA_FINALIZER),
    );
    cx.create(&Metal3Data {
        metadata,
        spec,
        ..Default::default()
    });
    Ok(())
}

/// Deletes the address claims, Secrets, Metal3Data and Metal3DataClaim of the Metal3Machine named
/// `machine_name`, in that order. Returns `Ok` once none remains.
pub(crate) fn delete_machine_data(
    namespace: &str,
    machine_name: &str,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if let Some(data) = get_machine_data(namespace, machine_name, cx)? {
        claims::delete_address_claims(&data, cx)?;
        for name in [&data.spec.meta_data, &data.spec.network_data]
            .into_iter()
            .filter_map(NameRef::name)
        {
            if let Some(secret) = cx.get::<Secret>(namespace, name)?
                && is_owned_by(secret.as_ref(), data.as_ref())
            {
                cx.delete(secret.as_ref());
            }
        }
        // Upstream also adds the claim's finalizer to the Metal3Data.
        cx.remove_finalizer(data.as_ref(), CLAIM_FINALIZER);
        delete_objects(&[data], DATA_FINALIZER, cx)?;
    }
    let claim = cx.get::<Metal3DataClaim>(namespace, machine_name)?;
    delete_objects(claim.as_slice(), CLAIM_FINALIZER, cx)
}
