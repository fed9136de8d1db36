//! CustomResourceDefinitions, generated from the Rust types.

use std::sync::OnceLock;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::conversion::{
    ConversionRule, ConversionTable, ConversionWarning, Direction, VersionLookup,
};
use crate::json::{as_str_or_empty, iter_items};
use crate::names::group;
use crate::{FieldPath, Kind, Resource};

/// Returns the key of the CRD label that lists the API versions which implement `contract`.
pub fn format_contract_label(contract: &str) -> String {
    format!("cluster.x-k8s.io/{contract}")
}

/// Returns the versions of `crd` in which the boolean `flag`, `storage` or `served`, is true.
pub fn list_versions_with_flag<'a>(crd: &'a Value, flag: &'a str) -> impl Iterator<Item = Kind> {
    let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
    let versions = iter_items(&spec["versions"]).filter(move |version| version[flag] == true);
    versions.map(|version| {
        Kind::new_owned(
            as_str_or_empty(&spec["group"]),
            as_str_or_empty(&version["name"]),
            as_str_or_empty(&names["kind"]),
            as_str_or_empty(&names["plural"]),
        )
    })
}

/// The CRD of a kind that capyard serves. The schema is generated lazily, because most commands do
/// not need it.
pub struct CrdDefinition {
    /// The kind, in its storage version.
    pub kind: Kind,
    generate_schema: fn(SchemaGenerator) -> Value,
    schema: OnceLock<Value>,
    older: Option<OlderVersion>,
    short_names: &'static [&'static str],
    scalable: bool,
    has_status: bool,
    is_on_older_contract: bool,
    is_standalone: bool,
    columns: Vec<PrinterColumn>,
}

struct PrinterColumn {
    name: &'static str,
    type_: &'static str,
    path: String,
}

/// A served version that is converted to the storage version.
struct OlderVersion {
    version: &'static str,
    table: ConversionTable,
    schema: OnceLock<Value>,
}

impl CrdDefinition {
    /// Creates the definition of `R`, with only its storage version.
    pub fn for_resource<R: Resource + JsonSchema>() -> Self {
        let generate_schema =
            |generator: SchemaGenerator| generator.into_root_schema_for::<R>().to_value();
        Self {
            kind: R::KIND,
            generate_schema,
            schema: OnceLock::new(),
            older: None,
            short_names: &[],
            scalable: false,
            has_status: false,
            is_on_older_contract: false,
            is_standalone: false,
            columns: Vec::new(),
        }
    }

    /// Also serves `version`, which `rules` convert to and from the storage version.
    pub fn with_older_version(mut self, version: &'static str, rules: Vec<ConversionRule>) -> Self {
        let (old_api_version, new_api_version) = (
            format!("{}/{version}", self.kind.group),
            self.kind.api_version(),
        );
        let table = ConversionTable {
            old_api_version,
            new_api_version,
            rules,
        };
        self.older = Some(OlderVersion {
            version,
            table,
            schema: OnceLock::new(),
        });
        self
    }

    /// Declares that the status implements the v1beta1 provider contract.
    pub fn with_v1beta1_contract(mut self) -> Self {
        self.is_on_older_contract = true;
        self
    }

    /// Declares that objects of this kind outlive clusters: they implement no contract and no
    /// Cluster owns them.
    pub fn standalone(mut self) -> Self {
        self.is_standalone = true;
        self
    }

    /// Serves the `/status` subresource, as upstream does, although the kind has no status.
    pub fn with_empty_status(mut self) -> Self {
        self.has_status = true;
        self
    }

    /// Sets the short names that `kubectl` accepts for the kind.
    pub fn short_names(mut self, names: &'static [&'static str]) -> Self {
        self.short_names = names;
        self
    }

    /// Serves the `/scale` subresource, and adds printer columns for the replica counts.
    pub fn with_scale_subresource(mut self) -> Self {
        self.scalable = true;
        self.integer_column("Desired", ".spec.replicas")
            .integer_column("Current", ".status.replicas")
            .integer_column("Ready", ".status.readyReplicas")
            .integer_column("Available", ".status.availableReplicas")
            .integer_column("Up-to-date", ".status.upToDateReplicas")
    }

    /// Adds a printer column for the string at the JSONPath `path`.
    pub fn string_column(self, name: &'static str, path: &str) -> Self {
        self.add_column(name, "string", path)
    }

    /// Adds a printer column for the integer at the JSONPath `path`.
    pub fn integer_column(self, name: &'static str, path: &str) -> Self {
        self.add_column(name, "integer", path)
    }

    /// Adds a printer column for the status of the condition whose type is `condition`.
    pub fn condition_column(self, name: &'static str, condition: &str) -> Self {
        self.string_column(
            name,
            &format!(r#".status.conditions[?(@.type=="{condition}")].status"#),
        )
    }

    /// Adds a printer column for the `cluster.x-k8s.io/cluster-name` label.
    pub fn cluster_column(self) -> Self {
        self.string_column(
            "Cluster",
            r".metadata.labels.cluster\.x-k8s\.io/cluster-name",
        )
    }

    fn add_column(mut self, name: &'static str, type_: &'static str, path: &str) -> Self {
        self.columns.push(PrinterColumn {
            name,
            type_,
            path: path.into(),
        });
        self
    }

    /// Returns whether the kind serves the `/scale` subresource.
    pub fn is_scalable(&self) -> bool {
        self.scalable
    }

    /// Iterates over the served versions, starting with the storage version.
    pub fn versions(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.kind.version.as_ref())
            .chain(self.older.as_ref().map(|older| older.version))
    }

    /// Returns the conversion table, if the kind serves an older version.
    pub fn conversion_table(&self) -> Option<&ConversionTable> {
        self.older.as_ref().map(|older| &older.table)
    }

    /// Returns the structural schema of the storage version.
    pub fn schema(&self) -> &Value {
        self.schema.get_or_init(|| {
            let settings = SchemaSettings::draft07().with(|settings| {
                settings.inline_subschemas = true;
                settings.meta_schema = None;
            });
            let mut schema = (self.generate_schema)(settings.into_generator());
            make_structural(&mut schema);
            let properties = &mut schema["properties"];
            properties["apiVersion"] =
                json!({ "type": "string", "description": "The API group and its version." });
            properties["kind"] =
                json!({ "type": "string", "description": "The kind of this object." });
            properties["metadata"] = json!({ "type": "object" });
            schema
        })
    }

    /// Returns the structural schema of `version`, or `None` if it is not served.
    pub fn get_version_schema(&self, version: &str) -> Option<&Value> {
        match &self.older {
            _ if version == self.kind.version => Some(self.schema()),
            Some(older) if version == older.version => Some(
                older
                    .schema
                    .get_or_init(|| older.table.derive_older_schema(self.schema())),
            ),
            _ => None,
        }
    }

    /// Converts `object` from any served version to the storage version. The warnings have paths in
    /// the original version.
    pub fn convert_to_storage_version(
        &self,
        object: Value,
    ) -> (Value, Vec<(FieldPath, ConversionWarning)>) {
        match self
            .conversion_table()
            .filter(|table| object["apiVersion"] == *table.old_api_version)
        {
            Some(table) => table.convert_up(object, self.schema()),
            None => (object, Vec::new()),
        }
    }

    /// Converts `stored_object` from the storage version to `api_version`.
    pub fn convert_to_version(
        &self,
        stored_object: Value,
        api_version: &str,
        lookup_version: VersionLookup,
    ) -> Value {
        match self
            .conversion_table()
            .filter(|table| api_version == table.old_api_version)
        {
            Some(table) => table.convert_down(stored_object, lookup_version),
            None => stored_object,
        }
    }

    /// Builds the CustomResourceDefinition. `webhook` is the `clientConfig` of the conversion
    /// webhook.
    pub fn to_crd(&self, webhook: &Value) -> Value {
        let Kind {
            group,
            version,
            name,
            plural,
        } = &self.kind;
        let mut labels =
            json!({ "clusterctl.cluster.x-k8s.io": "", "app.kubernetes.io/managed-by": "capyard" });
        if group != group::CORE && !self.is_standalone {
            labels[format_contract_label(if self.is_on_older_contract {
                "v1beta1"
            } else {
                "v1beta2"
            })] = json!(version);
            if let Some(older_version) = &self.older {
                labels[format_contract_label("v1beta1")] = older_version.version.into();
            }
        }
        let mut names = json!({ "kind": name, "plural": plural, "singular": name.to_lowercase() });
        if self.is_standalone {
            // No Cluster owns the object, so `clusterctl move` skips it without this label.
            labels["clusterctl.cluster.x-k8s.io/move-hierarchy"] = "".into();
        } else {
            names["categories"] = json!(["cluster-api"]);
        }
        if !self.short_names.is_empty() {
            names["shortNames"] = json!(self.short_names);
        }
        let versions: Vec<_> = self
            .versions()
            .map(|version| self.build_crd_version(version))
            .collect();
        let mut spec =
            json!({ "group": group, "names": names, "scope": "Namespaced", "versions": versions });
        if self.older.is_some() {
            let webhook = json!({ "conversionReviewVersions": ["v1"], "clientConfig": webhook });
            spec["conversion"] = json!({ "strategy": "Webhook", "webhook": webhook });
        }
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("{plural}.{group}"), "labels": labels },
            "spec": spec,
        })
    }

    fn build_crd_version(&self, version: &str) -> Value {
        let is_stored = version == self.kind.version;
        let mut subresources = Map::new();
        if self.has_status || self.schema()["properties"].get("status").is_some() {
            subresources.insert("status".into(), json!({}));
        }
        if self.scalable {
            let mut scale = json!({ "specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas" });
            if FieldPath::from("status.selector")
                .get_schema(self.schema())
                .is_some()
            {
                scale["labelSelectorPath"] = ".status.selector".into();
            }
            subresources.insert("scale".into(), scale);
        }
        let format_column = |PrinterColumn { name, type_, path }: &PrinterColumn| {
            let (fields, filter) = path.split_at(path.find(['[', '\\']).unwrap_or(path.len()));
            let table = self.conversion_table().filter(|_| !is_stored);
            let older_path =
                table.and_then(|table| table.translate_path(&fields.into(), Direction::Down));
            let path =
                older_path.map_or_else(|| path.clone(), |fields| format!(".{fields}{filter}"));
            json!({ "name": name, "type": type_, "jsonPath": path })
        };
        // Some scalable kinds lack some of the replica counters.
        let is_in_schema = |column: &&PrinterColumn| {
            column.type_ != "integer"
                || FieldPath::from(&*column.path)
                    .get_schema(self.schema())
                    .is_some()
        };
        let age = PrinterColumn {
            name: "Age",
            type_: "date",
            path: ".metadata.creationTimestamp".into(),
        };
        json!({
            "name": version,
            "served": true,
            "storage": is_stored,
            "schema": { "openAPIV3Schema": self.get_version_schema(version) },
            "subresources": subresources,
            "additionalPrinterColumns": self.columns.iter().filter(is_in_schema).chain([&age]).map(format_column).collect::<Vec<_>>(),
        })
    }
}

/// Rewrites `schema` as a structural schema. Those allow no union with null: an optional field is
/// omitted, and the API server prunes a null value.
fn make_structural(schema: &mut Value) {
    let Value::Object(fields) = schema else {
        return;
    };
    for union in ["anyOf", "allOf"] {
        let Some(Value::Array(options)) = fields.remove(union) else {
            continue;
        };
        for option in options
            .into_iter()
            .filter(|option| option["type"] != "null")
        {
            for (keyword, value) in option.as_object().into_iter().flatten() {
                fields.entry(keyword).or_insert_with(|| value.clone());
            }
        }
    }
    if let Some(Value::Array(types)) = fields.get("type") {
        let type_ = types
            .iter()
            .find(|type_| *type_ != "null")
            .cloned()
            .unwrap_or_default();
        fields.insert("type".into(), type_);
    }
    if let Some(Value::Array(values)) = fields.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::String(description)) = fields.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if fields.get("type").is_some_and(|type_| type_ == "array") {
        fields
            .entry("x-kubernetes-list-type")
            .or_insert_with(|| "atomic".into());
    }
    fields.remove("title");
    for (keyword, child) in fields {
        match (keyword.as_str(), child) {
            ("properties", Value::Object(properties)) => {
                for property in properties.values_mut() {
                    make_structural(property);
                }
            }
            ("items" | "additionalProperties", child) => make_structural(child),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Machine, MachineDeployment};

    #[test]
    fn optional_fields_are_not_nullable_and_keep_their_constraints() {
        let schema = MachineDeployment::build_crd_definition().schema().clone();
        let spec = &schema["properties"]["spec"]["properties"];
        assert_eq!(
            spec["deletion"]["properties"]["order"]["enum"],
            json!(["Random", "Newest", "Oldest"])
        );
        assert_eq!(spec["replicas"]["type"], "integer");
        assert_eq!(spec["clusterName"]["maxLength"], 63);
        assert_eq!(
            spec["remediation"]["properties"]["maxInFlight"]["x-kubernetes-int-or-string"],
            true
        );
        assert!(!schema.to_string().contains("null"));
    }

    #[test]
    fn derives_subresources_from_type() {
        let list_subresources = |definition: CrdDefinition| {
            let crd = definition.to_crd(&Value::Null);
            crd["spec"]["versions"][0]["subresources"]
                .as_object()
                .unwrap()
                .keys()
                .cloned()
                .collect::<Vec<_>>()
        };
        assert_eq!(
            list_subresources(Machine::build_crd_definition()),
            ["status"]
        );
        assert_eq!(
            list_subresources(MachineDeployment::build_crd_definition()),
            ["scale", "status"]
        );
        assert!(list_subresources(crate::MachineDrainRule::build_crd_definition()).is_empty());
    }
}
