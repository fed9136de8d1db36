//! Objects as validators see them: converted to the storage version, defaulted and indexed.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use capyard_api::conversion::Direction;
use capyard_api::crd::CrdDefinition;
use capyard_api::json::has_content;
use capyard_api::{Cluster, FieldPath, Kind, Resource};
use capyard_findings::{Finding, Location};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::codes::DUPLICATE_OBJECT;
use crate::{Document, ObjectKey};

/// A document together with its converted and defaulted value.
pub struct Object {
    /// The object as written.
    pub document: Document,
    /// For a served kind, the object in the storage version and with defaults applied.
    pub value: Value,
    /// The kind's definition, if the document uses the older API version.
    pub(crate) converted_by: Option<Arc<CrdDefinition>>,
    /// The paths in the document whose values violate the schema, and are therefore omitted from
    /// [`Self::value`] or replaced there.
    pub(crate) invalid_paths: Vec<FieldPath>,
}

/// Each `path` parameter refers to [`Self::value`], and is translated to the document's API version
/// where necessary.
impl Object {
    /// Returns the field at `path`, or null if it is absent.
    pub fn get(&self, path: impl Into<FieldPath>) -> &Value {
        path.into().get(&self.value)
    }

    /// Returns the string at `path`, or `None` if it is absent or empty.
    pub fn get_str(&self, path: impl Into<FieldPath>) -> Option<&str> {
        self.get(path).as_str().filter(|text| !text.is_empty())
    }

    /// Returns whether the field at `path` has a non-empty value.
    pub fn is_set(&self, path: impl Into<FieldPath>) -> bool {
        has_content(self.get(path))
    }

    /// Deserializes the object. Returns `None` if it violates its schema, which schema validation
    /// reports separately.
    pub fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&self.value).ok()
    }

    /// Returns the key of the object that the reference at `path` points to. Accepts references
    /// with either `apiGroup` or `apiVersion`.
    pub fn get_reference(&self, path: impl Into<FieldPath>) -> Option<ObjectKey> {
        let reference = self.get(path);
        let get_field = |field: &str| {
            reference[field]
                .as_str()
                .filter(|get_field| !get_field.is_empty())
        };
        let group = get_field("apiGroup")
            .or_else(|| Some(Kind::split_api_version(get_field("apiVersion")?).0))?;
        Some(ObjectKey::new(
            group,
            get_field("kind")?,
            self.document.namespace(),
            get_field("name")?,
        ))
    }

    /// Translates `path` to the API version that the document is written in.
    pub fn to_written_path(&self, path: impl Into<FieldPath>) -> FieldPath {
        let path = path.into();
        let table = self
            .converted_by
            .as_ref()
            .and_then(|definition| definition.conversion_table());
        table
            .and_then(|table| table.translate_path(&path, Direction::Down))
            .unwrap_or(path)
    }

    /// Returns the document's value for `path`, before conversion and defaulting.
    pub fn get_document_value(&self, path: impl Into<FieldPath>) -> &Value {
        self.to_written_path(path).get(&self.document.value)
    }

    /// Returns the source location of the field at `path`.
    pub fn locate(&self, path: impl Into<FieldPath>) -> Option<Location> {
        self.document.locate(&self.to_written_path(path))
    }

    /// Sets the location, path and object of `finding` to the field at `path`.
    pub fn attach_location(&self, finding: Finding, path: impl Into<FieldPath>) -> Finding {
        self.document
            .attach_location(finding, &self.to_written_path(path))
    }

    /// Returns whether `finding` may only result from a value that has a schema error of its own.
    pub(crate) fn is_follow_up_finding(&self, finding: &Finding) -> bool {
        self.invalid_paths.iter().any(|invalid_path| {
            let location = || self.document.locate(invalid_path);
            finding
                .path
                .as_ref()
                .is_some_and(|path| invalid_path.overlaps(path))
                || finding
                    .related
                    .iter()
                    .any(|(related, _)| location().as_ref() == Some(related))
        })
    }
}

/// The indexes of input objects, by the lowercase value of one field.
type FieldIndex = HashMap<String, Vec<usize>>;

/// The input objects to validate, and the live objects that validators have requested from the
/// management cluster.
#[derive(Default)]
pub struct ObjectSet {
    inputs: Vec<Object>,
    by_key: HashMap<ObjectKey, usize>,
    /// The indexes in `inputs` of the objects of each kind, in any group and namespace.
    by_kind: HashMap<String, Vec<usize>>,
    /// Maps each infrastructure or control plane reference to the index of the input Cluster that
    /// has it.
    clusters: HashMap<ObjectKey, usize>,
    /// Built on first use, by kind and field path.
    field_indexes: Mutex<HashMap<(String, &'static str), FieldIndex>>,
    /// The fetched live objects. `None` records that an object does not exist.
    live: HashMap<ObjectKey, Option<Object>>,
    /// All live objects of a kind, under [`Key::for_kind`].
    listed: HashMap<ObjectKey, Vec<Object>>,
    /// The keys that validators looked up and that have not been fetched.
    requested_keys: Mutex<BTreeSet<ObjectKey>>,
    /// Whether an object that is not in this set may still exist, so that its absence must not be
    /// reported.
    pub is_partial: bool,
}

impl ObjectSet {
    /// Adds an input object. If its key is already present, discards it and returns a
    /// `duplicate-object` finding.
    pub fn add(&mut self, object: Object) -> Option<Finding> {
        let key = object.document.key();
        let index = self.inputs.len();
        let name_path = "metadata.name";
        if let Some(first_object) = self.get_input(&key) {
            let finding = Finding::error(DUPLICATE_OBJECT, format!("{key} is defined twice"));
            let finding = finding
                .related(first_object.locate(name_path), "first defined here")
                .help("remove or rename one of the two objects");
            return Some(object.attach_location(finding, name_path));
        }
        if key.has_kind(&Cluster::KIND) {
            for path in ["spec.infrastructureRef", "spec.controlPlaneRef"] {
                if let Some(reference) = object.get_reference(path) {
                    self.clusters.entry(reference).or_insert(index);
                }
            }
        }
        self.by_kind
            .entry(key.kind.clone())
            .or_default()
            .push(index);
        self.by_key.insert(key, index);
        self.inputs.push(object);
        self.field_indexes = Mutex::default();
        None
    }

    /// Iterates over the input objects in the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.inputs.iter()
    }

    /// Iterates over the input objects for modification, and clears the field indexes.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Object> {
        self.field_indexes = Mutex::default();
        self.inputs.iter_mut()
    }

    /// Returns the input object with `key`.
    pub fn get_input(&self, key: &ObjectKey) -> Option<&Object> {
        self.by_key.get(key).map(|index| &self.inputs[*index])
    }

    /// Iterates over the input objects of `kind`, in any group and namespace.
    pub fn list_by_kind(&self, kind: &str) -> impl Iterator<Item = &Object> {
        self.by_kind
            .get(kind)
            .into_iter()
            .flatten()
            .map(|index| &self.inputs[*index])
    }

    /// Returns the first `limit` input objects of `kind` whose field at `path` is `value`, ignoring
    /// ASCII case.
    pub fn find_by_field(
        &self,
        kind: &str,
        path: &'static str,
        value: &str,
        limit: usize,
    ) -> Vec<&Object> {
        let mut field_indexes = self
            .field_indexes
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let field_index = field_indexes.entry((kind.into(), path)).or_insert_with(|| {
            let mut field_index = FieldIndex::new();
            for &index in self.by_kind.get(kind).into_iter().flatten() {
                if let Some(text) = self.inputs[index].get_str(path) {
                    field_index
                        .entry(text.to_ascii_lowercase())
                        .or_default()
                        .push(index);
                }
            }
            field_index
        });
        let indexes = field_index
            .get(&value.to_ascii_lowercase())
            .into_iter()
            .flatten();
        indexes
            .take(limit)
            .map(|index| &self.inputs[*index])
            .collect()
    }

    /// Returns the first input Cluster whose `infrastructureRef` or `controlPlaneRef` is `key`.
    pub fn find_referring_cluster(&self, key: &ObjectKey) -> Option<&Object> {
        self.clusters.get(key).map(|index| &self.inputs[*index])
    }

    /// Returns the input object with `key`, or else the live object.
    pub fn find(&self, key: &ObjectKey) -> Option<&Object> {
        self.get_input(key).or_else(|| self.get_live_object(key))
    }

    /// Returns the object in the management cluster. If it has not been fetched, returns `None` and
    /// records `key` for [`Self::take_requested_keys`].
    pub fn get_live_object(&self, key: &ObjectKey) -> Option<&Object> {
        if !self.live.contains_key(key) {
            self.requested_keys
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(key.clone());
        }
        self.live.get(key)?.as_ref()
    }

    /// Iterates over the input objects of type `R`, and then the live ones that no input replaces.
    /// This requests a list of the whole kind, which is expensive in a large fleet.
    pub fn list_all<R: Resource>(&self) -> impl Iterator<Item = &Object> {
        let listed_objects = self.listed.get(&ObjectKey::for_kind::<R>());
        if listed_objects.is_none() {
            self.requested_keys
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(ObjectKey::for_kind::<R>());
        }
        let live_objects = listed_objects
            .into_iter()
            .flatten()
            .filter(|object| self.get_input(&object.document.key()).is_none());
        self.inputs
            .iter()
            .filter(|object| object.document.has_kind(&R::KIND))
            .chain(live_objects)
    }

    /// Stores the live `objects` of the kind that `key` represents.
    pub fn insert_live_list(&mut self, key: ObjectKey, objects: Vec<Object>) {
        self.listed.insert(key, objects);
    }

    /// Returns and clears the keys that validators requested. A caller with a management cluster
    /// fetches them, passes them to [`Self::insert_live_object`] and validates again.
    pub fn take_requested_keys(&mut self) -> BTreeSet<ObjectKey> {
        std::mem::take(
            self.requested_keys
                .get_mut()
                .unwrap_or_else(PoisonError::into_inner),
        )
    }

    /// Stores the live object with `key`. `None` records that it does not exist.
    pub fn insert_live_object(&mut self, key: ObjectKey, object: Option<Object>) {
        self.live.insert(key, object);
    }
}
