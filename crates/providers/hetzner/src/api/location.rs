//! Hetzner's locations and network zones.

use capyard_api::model;

#[model]
#[serde(rename_all = "lowercase")]
pub enum Region {
    Fsn1,
    Hel1,
    Nbg1,
    Ash,
    Hil,
    Sin,
}

#[model]
#[derive(Default)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkZone {
    #[default]
    EuCentral,
    UsEast,
    UsWest,
    ApSoutheast,
}

impl Region {
    /// The network zone that contains this location.
    pub fn zone(self) -> NetworkZone {
        match self {
            Self::Fsn1 | Self::Hel1 | Self::Nbg1 => NetworkZone::EuCentral,
            Self::Ash => NetworkZone::UsEast,
            Self::Hil => NetworkZone::UsWest,
            Self::Sin => NetworkZone::ApSoutheast,
        }
    }
}
