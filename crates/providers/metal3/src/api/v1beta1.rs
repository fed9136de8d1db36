//! The conversion rules between v1beta1 and the stored version, v1beta2. Each `convert_*` function
//! returns the rules for one kind or field.

use capyard_api::conversion::ConversionRule;
use capyard_api::v1beta1::{build_ignored_schema, build_object_rules};
use serde_json::Value;

fn remove_default(path: &'static str) -> ConversionRule {
    ConversionRule::schema_keyword(path, "default", Value::Null)
}

/// In v1beta1 the field at `path` is a full ObjectReference. v1beta2 keeps only the name and the
/// namespace.
fn convert_reference(path: &'static str) -> ConversionRule {
    let dropped_fields = ["apiVersion", "kind", "uid", "resourceVersion", "fieldPath"];
    ConversionRule::nested(
        path,
        dropped_fields
            .map(|field| ConversionRule::dropped(field, build_ignored_schema("string"), None)),
    )
}

fn convert_template(spec: impl IntoIterator<Item = ConversionRule>) -> Vec<ConversionRule> {
    vec![ConversionRule::nested(
        "spec.template",
        [
            ConversionRule::added("metadata"),
            ConversionRule::nested("spec", spec),
        ],
    )]
}

fn convert_ready_field() -> ConversionRule {
    ConversionRule::moved("ready", "initialization.provisioned")
}

fn convert_cluster_spec() -> [ConversionRule; 2] {
    [
        ConversionRule::map_to_named_list("failureDomains"),
        ConversionRule::negated("noCloudProvider", "cloudProviderEnabled"),
    ]
}

pub(super) fn convert_cluster() -> Vec<ConversionRule> {
    build_object_rules(
        convert_cluster_spec(),
        [
            convert_ready_field(),
            ConversionRule::map_to_named_list("failureDomains"),
        ],
    )
}

pub(super) fn convert_cluster_template() -> Vec<ConversionRule> {
    convert_template(convert_cluster_spec())
}

fn convert_machine_spec() -> [ConversionRule; 3] {
    let expressions = [
        ConversionRule::nested("matchExpressions", [ConversionRule::atomic("values")]),
        ConversionRule::atomic("matchExpressions"),
    ];
    [
        convert_reference("dataTemplate"),
        ConversionRule::nested("image", [ConversionRule::moved("format", "diskFormat")]),
        ConversionRule::nested("hostSelector", expressions),
    ]
}

pub(super) fn convert_machine() -> Vec<ConversionRule> {
    build_object_rules(
        convert_machine_spec(),
        [
            convert_ready_field(),
            convert_reference("renderedData"),
            ConversionRule::added("failureDomain"),
            ConversionRule::dropped("phase", build_ignored_schema("string"), None),
        ],
    )
}

pub(super) fn convert_machine_template() -> Vec<ConversionRule> {
    let mut rules = convert_template(convert_machine_spec());
    rules.push(ConversionRule::added("spec.failureDomainDataTemplates"));
    rules
}

pub(super) fn convert_remediation(spec_path: &'static str) -> Vec<ConversionRule> {
    let strategy = [
        ConversionRule::seconds("timeout", "timeoutSeconds"),
        remove_default("retryLimit"),
    ];
    vec![ConversionRule::nested(
        spec_path,
        [ConversionRule::nested("strategy", strategy)],
    )]
}

pub(super) fn convert_data() -> Vec<ConversionRule> {
    let spec = [
        convert_reference("claim"),
        convert_reference("template"),
        ConversionRule::dropped("templateReference", build_ignored_schema("string"), None),
    ];
    vec![ConversionRule::nested("spec", spec)]
}

pub(super) fn convert_data_claim() -> Vec<ConversionRule> {
    vec![
        convert_reference("spec.template"),
        convert_reference("status.renderedData"),
    ]
}

pub(super) fn convert_data_template() -> Vec<ConversionRule> {
    let spec = [
        ConversionRule::nested("metaData", convert_meta_data()),
        ConversionRule::nested("networkData", convert_network_data()),
        ConversionRule::dropped(
            "templateReference",
            build_ignored_schema("string"),
            "remove templateReference: the indexes of each template start at 0",
        ),
    ];
    vec![
        ConversionRule::nested("spec", spec),
        ConversionRule::nested(
            "status",
            [ConversionRule::map_to_pairs_with_field("indexes", "index")],
        ),
    ]
}

fn remove_pool_defaults() -> [ConversionRule; 2] {
    [remove_default("apiGroup"), remove_default("kind")]
}

fn convert_meta_data() -> impl Iterator<Item = ConversionRule> {
    let pools = [
        ("ipAddressesFromIPPool", "ipAddressesFromPool"),
        ("prefixesFromIPPool", "prefixesFromPool"),
        ("gatewaysFromIPPool", "gatewaysFromPool"),
        ("dnsServersFromIPPool", "dnsServersFromPool"),
    ];
    let other_lists = [
        "fromHostInterfaces",
        "indexes",
        "namespaces",
        "objectNames",
        "fromLabels",
        "fromAnnotations",
        "strings",
    ];
    let move_rules = pools.into_iter().flat_map(|(old, new)| {
        [
            ConversionRule::moved_nested(old, new, remove_pool_defaults()),
            ConversionRule::atomic(old),
        ]
    });
    move_rules.chain(other_lists.map(ConversionRule::atomic))
}

fn convert_network_data() -> [ConversionRule; 3] {
    let convert_pool_ref = || {
        [
            ConversionRule::nested("fromPoolRef", remove_pool_defaults()),
            ConversionRule::atomic("fromPoolRef"),
        ]
    };
    let convert_services = || ConversionRule::nested("services", [ConversionRule::atomic("dns")]);
    let convert_routes = || {
        [
            ConversionRule::nested(
                "routes",
                [
                    ConversionRule::nested("gateway", convert_pool_ref()),
                    convert_services(),
                ],
            ),
            ConversionRule::atomic("routes"),
        ]
    };
    let convert_network = |family| {
        [
            ConversionRule::nested(
                family,
                convert_pool_ref().into_iter().chain(convert_routes()),
            ),
            ConversionRule::atomic(family),
        ]
    };
    let bonds = ConversionRule::nested(
        "bonds",
        [
            ConversionRule::map_to_pairs("parameters"),
            ConversionRule::atomic("bondLinks"),
        ],
    );
    [
        ConversionRule::nested(
            "links",
            ["ethernets", "bonds", "vlans"]
                .map(ConversionRule::atomic)
                .into_iter()
                .chain([bonds]),
        ),
        ConversionRule::nested(
            "networks",
            ["ipv4", "ipv6", "ipv4DHCP", "ipv6DHCP", "ipv6SLAAC"]
                .into_iter()
                .flat_map(convert_network),
        ),
        convert_services(),
    ]
}
