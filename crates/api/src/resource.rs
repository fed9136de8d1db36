//! The traits of Kubernetes API objects, and the macro that implements them.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Conditions, Kind, ObjectMeta, OwnerReference};

/// A Kubernetes API object. Its JSON omits `apiVersion` and `kind`, which are added when it is
/// written to the API server.
pub trait Resource:
    Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// The kind of every value of this type. It is empty for an unstructured object.
    const KIND: Kind;

    /// Returns the object's metadata.
    fn meta(&self) -> &ObjectMeta;
    /// Returns the object's metadata for modification.
    fn meta_mut(&mut self) -> &mut ObjectMeta;

    /// Returns the object's kind. Unlike [`Self::KIND`], it is also set for an unstructured object.
    fn kind(&self) -> Kind {
        Self::KIND
    }

    /// Returns `metadata.name`.
    fn name(&self) -> &str {
        &self.meta().name
    }

    /// Returns `metadata.namespace`.
    fn namespace(&self) -> &str {
        &self.meta().namespace
    }

    /// Returns whether `metadata.deletionTimestamp` is set.
    fn is_deleting(&self) -> bool {
        self.meta().is_deleting()
    }

    /// Returns the kind and the name for use in messages, such as `Machine demo-x7k2p`.
    fn display_name(&self) -> String {
        format!("{} {}", self.kind(), self.name())
    }

    /// Returns an owner reference to this object that is not a controller reference.
    fn to_owner_reference(&self) -> OwnerReference {
        let kind = self.kind();
        OwnerReference {
            api_version: kind.api_version(),
            kind: kind.name.into(),
            name: self.name().into(),
            uid: self.meta().uid.clone(),
            ..OwnerReference::default()
        }
    }

    /// Returns a controller reference to this object, with `blockOwnerDeletion` set.
    fn to_controller_reference(&self) -> OwnerReference {
        OwnerReference {
            controller: Some(true),
            block_owner_deletion: Some(true),
            ..self.to_owner_reference()
        }
    }
}

impl ObjectMeta {
    /// Returns whether `owner` is the controller. Compares the kind and the name, because a move or
    /// a restore changes every UID.
    pub fn is_controlled_by(&self, owner: &impl Resource) -> bool {
        self.controller().is_some_and(|controller| {
            controller.has_kind(&owner.kind()) && controller.name == owner.name()
        })
    }
}

/// A resource whose status has conditions and an observed generation.
pub trait HasConditions: Resource {
    /// False if the kind's schema has no conditions. Its blocker is then stored in an annotation.
    const STORES_CONDITIONS: bool = true;

    /// Returns the v1beta2 conditions.
    fn conditions(&self) -> &Conditions;
    /// Returns the v1beta2 conditions for modification.
    fn conditions_mut(&mut self) -> &mut Conditions;
    /// Returns the `metadata.generation` that the status was computed from.
    fn observed_generation(&self) -> i64;
    /// Records the observed generation, if the status has a field for it.
    fn set_observed_generation(&mut self, generation: i64);

    /// Derives the v1beta1 status fields from the current ones.
    fn update_legacy_status(&mut self) {}

    /// Returns whether the status describes the current generation.
    fn is_generation_observed(&self) -> bool {
        self.observed_generation() >= self.meta().generation
    }
}

/// Implements [`Resource`] for a struct with a `metadata` field.
///
/// An optional argument after the plural also implements [`HasConditions`]:
///
/// | Argument | For a kind with |
/// |---|---|
/// | `reconciled`, `reconciled, f` | `status.conditions` and `status.observedGeneration` |
/// | `conditions_in path, f` | Conditions at `status.<path>`, and no observed generation |
/// | `older_contract, mappings` | `status.v1beta2.conditions`, and legacy `status.conditions` |
/// | `without_conditions` | A `conditions` field that is not serialized |
///
/// `f` implements [`HasConditions::update_legacy_status`]. `mappings` derive the legacy conditions.
#[macro_export]
macro_rules! resource {
    ($type:ident, $group:expr, $version:literal, $plural:literal) => {
        impl $crate::Resource for $type {
            const KIND: $crate::Kind = $crate::Kind::new($group, $version, stringify!($type), $plural);

            fn meta(&self) -> &$crate::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut $crate::ObjectMeta {
                &mut self.metadata
            }
        }
    };
    ($type:ident, $group:expr, $version:literal, $plural:literal, older_contract, $mappings:expr) => {
        $crate::resource!($type, $group, $version, $plural, conditions_in v1beta2.conditions, |object: &mut $type| {
            let status = &mut object.status;
            $crate::conditions::legacy::update_legacy_conditions(&mut status.conditions, &status.v1beta2.conditions, $mappings);
        });
    };
    ($type:ident, $group:expr, $version:literal, $plural:literal, conditions_in $($field:ident).+, $update_legacy_status:expr) => {
        $crate::resource!($type, $group, $version, $plural);

        impl $crate::HasConditions for $type {
            fn conditions(&self) -> &$crate::Conditions {
                &self.status.$($field).+
            }

            fn conditions_mut(&mut self) -> &mut $crate::Conditions {
                &mut self.status.$($field).+
            }

            fn observed_generation(&self) -> i64 {
                self.conditions().get($crate::conditions::names::PAUSED).map_or(0, |paused| paused.observed_generation)
            }

            fn set_observed_generation(&mut self, _: i64) {}

            fn update_legacy_status(&mut self) {
                $update_legacy_status(self);
            }
        }
    };
    ($type:ident, $group:expr, $version:literal, $plural:literal, without_conditions) => {
        $crate::resource!($type, $group, $version, $plural);

        impl $crate::HasConditions for $type {
            const STORES_CONDITIONS: bool = false;

            fn conditions(&self) -> &$crate::Conditions {
                &self.conditions
            }

            fn conditions_mut(&mut self) -> &mut $crate::Conditions {
                &mut self.conditions
            }

            fn observed_generation(&self) -> i64 {
                self.metadata.generation
            }

            fn set_observed_generation(&mut self, _: i64) {}
        }
    };
    ($type:ident, $group:expr, $version:literal, $plural:literal, reconciled $(, $update_legacy_status:path)?) => {
        $crate::resource!($type, $group, $version, $plural);

        impl $crate::HasConditions for $type {
            fn conditions(&self) -> &$crate::Conditions {
                &self.status.conditions
            }

            fn conditions_mut(&mut self) -> &mut $crate::Conditions {
                &mut self.status.conditions
            }

            fn observed_generation(&self) -> i64 {
                self.status.observed_generation
            }

            fn set_observed_generation(&mut self, generation: i64) {
                self.status.observed_generation = generation;
            }

            $(fn update_legacy_status(&mut self) {
                $update_legacy_status(self);
            })?
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cluster, Machine, MachineSet};

    fn create_metadata(name: &str, uid: &str) -> ObjectMeta {
        ObjectMeta {
            uid: uid.into(),
            ..ObjectMeta::new("default", name)
        }
    }

    #[test]
    fn new_controller_replaces_old_controller_and_keeps_other_owners() {
        let cluster = Cluster {
            metadata: create_metadata("c", "1"),
            ..Cluster::default()
        };
        let set = MachineSet {
            metadata: create_metadata("s", "2"),
            ..MachineSet::default()
        };
        let machine = Machine {
            metadata: create_metadata("m", "3"),
            ..Machine::default()
        };
        let owned_metadata = ObjectMeta::default()
            .with_owner(cluster.to_owner_reference())
            .with_owner(set.to_controller_reference());
        let owned_metadata = owned_metadata.with_owner(machine.to_controller_reference());
        assert_eq!(
            owned_metadata.owner_references,
            [
                cluster.to_owner_reference(),
                machine.to_controller_reference()
            ]
        );
    }

    #[test]
    fn matches_and_updates_controller_after_uid_change() {
        let before = MachineSet {
            metadata: create_metadata("s", "old"),
            ..MachineSet::default()
        };
        let after = MachineSet {
            metadata: create_metadata("s", "new"),
            ..MachineSet::default()
        };
        let owned_metadata = ObjectMeta::default().with_owner(before.to_controller_reference());
        assert!(owned_metadata.is_controlled_by(&after));
        assert_eq!(
            owned_metadata
                .with_owner(after.to_owner_reference())
                .owner_references,
            [after.to_controller_reference()]
        );
    }
}
