//! The annotations that capyard adds to the provider's kinds.

/// On a MaasCluster: the name of its DNS record, stored before the record is created. It is empty
/// after the record has been removed.
pub(crate) const DNS_RECORD_ANNOTATION: &str = "capyard.io/dns-record";

/// On a control-plane MaasMachine: the address to publish in the DNS record. An empty value
/// requests its removal.
pub(crate) const ENDPOINT_ADDRESS_ANNOTATION: &str = "capyard.io/endpoint-address";

/// On a MaasCluster: the CIDR whose addresses are preferred on machines that have several.
pub(crate) const ENDPOINT_SUBNET_ANNOTATION: &str = "capyard.io/endpoint-subnet";
