//! The objects from which the status of one cluster is computed.

use capyard_api::contract::ContractObject;

use crate::fleet::Fleet;

pub(super) struct ClusterScope<'a> {
    pub fleet: &'a Fleet,
    pub cluster: &'a ContractObject,
    /// The objects that belong to `cluster`, including `cluster` itself.
    pub members: &'a [&'a ContractObject],
}

impl<'a> ClusterScope<'a> {
    pub(super) fn get_infrastructure(&self) -> Option<&'a ContractObject> {
        self.fleet.get_infrastructure(self.cluster)
    }

    pub(super) fn get_control_plane(&self) -> Option<&'a ContractObject> {
        self.fleet.get_control_plane(self.cluster)
    }

    /// Returns the members whose controller owner reference points to `owner`.
    pub(super) fn list_controlled_objects(
        &self,
        owner: &'a ContractObject,
    ) -> impl Iterator<Item = &'a ContractObject> {
        self.members
            .iter()
            .copied()
            .filter(move |object| object.metadata.is_controlled_by(owner))
    }
}
