//! One entry of a plan.

use serde::Serialize;

/// A change that the controllers will make to one object.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedChange {
    /// What happens to the object.
    pub action: ChangeAction,
    /// The object's name. For a Machine that does not exist yet, its pool's name followed by `-*`.
    pub name: String,
    /// The paths of the fields that cause the change.
    pub changed_fields: Vec<String>,
}

/// What a planned change does to its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeAction {
    /// Creates the object.
    Create,
    /// Updates the object in place.
    Update,
    /// Deletes the object and creates another one for the same purpose.
    Replace,
    /// Deletes the object.
    Delete,
}
