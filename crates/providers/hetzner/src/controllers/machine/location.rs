//! The locations in which a server type can be created.

use capyard_findings::Blocker;
use capyard_runtime::{ReconcileContext, ReconcileError};
use jiff::Timestamp;

use crate::client::resources::{ServerType, ServerTypeLocation};
use crate::codes::SERVER_TYPE_UNAVAILABLE;
use crate::controllers::scope::ClusterScope;
use crate::controllers::server_inputs::get_server_type;

/// The locations that support `server_type` at `now`, the recommended ones first.
fn list_supported_locations(server_type: &ServerType, now: Timestamp) -> Vec<&ServerTypeLocation> {
    let is_supported = |location: &&ServerTypeLocation| {
        location
            .deprecation
            .as_ref()
            .is_none_or(|deprecation| now < deprecation.unavailable_after)
    };
    let mut locations = Vec::from_iter(server_type.locations.iter().filter(is_supported));
    locations.sort_by_key(|location| !location.recommended);
    locations
}

fn join_names(locations: &[&ServerTypeLocation]) -> String {
    Vec::from_iter(locations.iter().map(|location| location.name.as_str())).join(", ")
}

/// Fails if the server type `type_name` is not offered in `location`, or has been retired there.
pub(super) fn check_type_supported(
    scope: &ClusterScope,
    type_name: &str,
    location: &str,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let server_type = get_server_type(scope, type_name, cx)?;
    let supported_locations = list_supported_locations(&server_type, cx.now());
    if supported_locations
        .iter()
        .any(|candidate| candidate.name == location)
    {
        return Ok(());
    }
    let fix = match supported_locations.as_slice() {
        [] => "use another server type, in a template with a new name".into(),
        locations => format!(
            "use another server type, or one of the locations {}",
            join_names(locations)
        ),
    };
    let cause = format!("Hetzner does not offer the server type {type_name} in {location}");
    Err(ReconcileError::blocked(SERVER_TYPE_UNAVAILABLE, cause, fix))
}

/// Appends to the fix of `blocker` the locations other than `location` in which `server_type` is
/// available.
pub(super) fn suggest_alternatives(
    blocker: &mut Blocker,
    server_type: &ServerType,
    location: &str,
    now: Timestamp,
) {
    let mut alternatives = list_supported_locations(server_type, now);
    alternatives.retain(|candidate| candidate.available && candidate.name != location);
    if !alternatives.is_empty() {
        blocker.fix = format!(
            "{}. Hetzner lists the server type as available in {}",
            blocker.fix,
            join_names(&alternatives)
        );
    }
}
