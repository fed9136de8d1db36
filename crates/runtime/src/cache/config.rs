//! The field indexes and field managers that components have registered with the cache.

use std::collections::BTreeMap;

use capyard_api::Kind;

use super::{FieldIndex, ParseOptions, is_watched_as_metadata};

#[derive(Default)]
pub(crate) struct CacheConfig {
    pub field_indexes: BTreeMap<Kind, Vec<FieldIndex>>,
    pub field_managers: Vec<String>,
}

impl CacheConfig {
    /// Returns the options for parsing an object of `kind` into a store.
    pub(crate) fn get_parse_options(&self, kind: &Kind) -> ParseOptions<'_> {
        ParseOptions {
            metadata_only: is_watched_as_metadata(kind),
            field_indexes: self.get_field_indexes(kind),
            field_managers: &self.field_managers,
        }
    }

    pub(crate) fn get_field_indexes(&self, kind: &Kind) -> &[FieldIndex] {
        self.field_indexes.get(kind).map_or(&[][..], Vec::as_slice)
    }
}
