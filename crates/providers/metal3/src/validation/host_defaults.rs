//! Defaulters that preserve what the controllers have written to a BareMetalHost when a user
//! applies its manifest again.

use crate::api::{BareMetalHost, annotation};

/// Restores the binding annotations that `kubectl replace` would drop. Only the controller removes
/// them, from a detached host.
pub(super) fn preserve_ironic_binding(host: &mut BareMetalHost, previous: Option<&BareMetalHost>) {
    let Some(previous) =
        previous.filter(|_| host.metadata.annotation(annotation::DETACHED).is_none())
    else {
        return;
    };
    for key in [annotation::IRONIC_ENDPOINT, annotation::IRONIC_NODE] {
        if host.metadata.annotation(key).is_none() {
            host.metadata
                .set_annotation(key, previous.metadata.annotation(key));
        }
    }
}

/// Restores the fields that a Metal3Machine has set on a host in use. The host's manifest lacks
/// them, so `kubectl apply` would power the host off, and `kubectl replace` would remove
/// `spec.image` and thereby erase the disk.
pub(super) fn preserve_claim(host: &mut BareMetalHost, previous: Option<&BareMetalHost>) {
    let Some(previous) = previous else { return };
    let is_in_use = previous.get_machine_name().is_some()
        && (previous.spec.specifies_os() || previous.may_be_running_os());
    if !is_in_use {
        return;
    }
    let BareMetalHost { metadata, spec, .. } = host;
    if spec.consumer_ref.name.is_empty()
        && !spec.specifies_os()
        && metadata.annotation(annotation::DEPROVISION).is_none()
    {
        spec.consumer_ref.clone_from(&previous.spec.consumer_ref);
        spec.image.clone_from(&previous.spec.image);
        spec.custom_deploy.clone_from(&previous.spec.custom_deploy);
        spec.user_data.clone_from(&previous.spec.user_data);
        spec.meta_data.clone_from(&previous.spec.meta_data);
        spec.network_data.clone_from(&previous.spec.network_data);
        for key in [annotation::DEPROVISION, annotation::RELEASING] {
            metadata.set_annotation(key, previous.metadata.annotation(key));
        }
    }
    if previous.spec.online
        && spec.specifies_os()
        && spec.consumer_ref == previous.spec.consumer_ref
    {
        spec.online = true;
    }
}
