//! Maps a BMC address to an Ironic driver and its settings.

use capyard_findings::Blocker;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_manifest::find_closest_match;
use capyard_pki::{Host, InvalidEndpoint};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::codes::BMC_SCHEME_UNKNOWN;

/// The supported URL schemes, each with its Ironic driver and boot interface.
const SCHEMES: [(&str, Driver, &str); 9] = [
    ("ipmi", Driver::Ipmi, NETWORK_BOOT_INTERFACE),
    ("libvirt", Driver::Ipmi, NETWORK_BOOT_INTERFACE),
    ("redfish", Driver::Redfish, NETWORK_BOOT_INTERFACE),
    ("ilo5-redfish", Driver::Redfish, NETWORK_BOOT_INTERFACE),
    (
        "redfish-virtualmedia",
        Driver::Redfish,
        "redfish-virtual-media",
    ),
    (
        "ilo5-virtualmedia",
        Driver::Redfish,
        "redfish-virtual-media",
    ),
    ("redfish-uefihttp", Driver::Redfish, "redfish-https"),
    ("idrac-redfish", Driver::Idrac, NETWORK_BOOT_INTERFACE),
    (
        "idrac-virtualmedia",
        Driver::Idrac,
        "idrac-redfish-virtual-media",
    ),
];

/// The boot interface that uses DHCP and iPXE.
pub(crate) const NETWORK_BOOT_INTERFACE: &str = "ipxe";

/// The inspect interface that boots the ramdisk.
pub(crate) const AGENT_INSPECT_INTERFACE: &str = "agent";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Driver {
    Ipmi,
    Redfish,
    Idrac,
}

/// The username and password of a BMC. The default has empty strings.
#[derive(Default)]
pub(crate) struct BmcCredentials {
    pub username: String,
    pub password: SecretString,
}

/// A parsed `spec.bmc.address`.
#[derive(Clone, Debug)]
pub(crate) struct Bmc {
    pub scheme: &'static str,
    pub boot_interface: &'static str,
    driver: Driver,
    url: Url,
    /// `http` or `https`, for Redfish.
    protocol: &'static str,
}

impl Bmc {
    /// Parses `address`. The default scheme is `ipmi`. The errors omit `address`, which may contain
    /// a password.
    pub(crate) fn parse(address: &str) -> Result<Self, Blocker> {
        let (full_scheme, rest) = address.split_once("://").unwrap_or(("ipmi", address));
        let (base_scheme, protocol) = match full_scheme.strip_suffix("+http") {
            Some(base_scheme) => (base_scheme, "http"),
            None => (
                full_scheme.strip_suffix("+https").unwrap_or(full_scheme),
                "https",
            ),
        };
        // The IPMI schemes accept no protocol suffix.
        let (scheme, driver, boot_interface) = SCHEMES
            .into_iter()
            .find(|(scheme, driver, _)| {
                *scheme
                    == if *driver == Driver::Ipmi {
                        full_scheme
                    } else {
                        base_scheme
                    }
            })
            .ok_or_else(|| build_unknown_scheme_blocker(full_scheme, base_scheme))?;

        let Some(url) = Url::parse(&format!("bmc://{rest}"))
            .ok()
            .filter(Url::has_host)
        else {
            let fix = format!("write it as {scheme}://10.0.0.21, with an IPv6 address in brackets");
            return Err(Blocker::new(
                INVALID_VALUE,
                "the BMC address has an invalid host or port",
                fix,
            ));
        };
        if !url.username().is_empty() || url.password().is_some() {
            let fix = "move the credentials to the Secret in spec.bmc.credentialsName";
            return Err(Blocker::new(
                INVALID_VALUE,
                "the BMC address contains credentials",
                fix,
            ));
        }
        let host = url.host_str().unwrap_or_default();
        if !address.contains("://") && url.path().starts_with('/') && url.path().len() > 1 {
            let cause = "the BMC address has a path, but no `://` after a scheme";
            return Err(Blocker::new(
                INVALID_VALUE,
                cause,
                "write it as redfish://10.0.0.21/redfish/v1/Systems/1",
            ));
        }
        // A link-local address is valid for a BMC, since only Ironic connects to it.
        if host.contains('_') || matches!(host.parse::<Host>(), Err(InvalidEndpoint::Host(_))) {
            let cause = format!("the BMC's host {host} is neither an IP address nor a DNS name");
            return Err(Blocker::new(
                INVALID_VALUE,
                cause,
                format!("write it as {scheme}://10.0.0.21"),
            ));
        }
        if url.port() == Some(0) || address.contains(char::is_whitespace) {
            let cause = "the BMC address contains whitespace or has port 0";
            return Err(Blocker::new(
                INVALID_VALUE,
                cause,
                "remove the whitespace, or correct the port",
            ));
        }
        Ok(Self {
            scheme,
            boot_interface,
            driver,
            url,
            protocol,
        })
    }

    pub(crate) fn is_ipmi(&self) -> bool {
        self.driver == Driver::Ipmi
    }

    pub(crate) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// Returns the node fields that select the driver and the hardware interfaces.
    pub(crate) fn build_interface_fields(&self) -> Value {
        let mut fields = match self.driver {
            Driver::Ipmi => json!({ "driver": "ipmi", "raid_interface": "no-raid" }),
            Driver::Redfish => {
                json!({ "driver": "redfish", "raid_interface": "redfish", "firmware_interface": "redfish" })
            }
            Driver::Idrac => json!({
                "driver": "idrac",
                "bios_interface": "redfish",
                "firmware_interface": "redfish",
                "management_interface": "idrac-redfish",
                "power_interface": "redfish",
                "raid_interface": "idrac-redfish",
                "vendor_interface": "redfish",
            }),
        };
        fields["boot_interface"] = self.boot_interface.into();
        fields["inspect_interface"] = AGENT_INSPECT_INTERFACE.into();
        fields
    }

    /// Returns the inspect interface that queries the BMC, or a blocker if the driver has none.
    pub(crate) fn get_fast_inspect_interface(&self) -> Result<&'static str, Blocker> {
        match self.driver {
            Driver::Redfish => Ok("redfish"),
            Driver::Idrac => Ok("idrac-redfish"),
            Driver::Ipmi => Err(Blocker::new(
                INVALID_VALUE,
                "IPMI does not support inspectionMode fast",
                "set inspectionMode to agent, or use a Redfish address",
            )),
        }
    }

    /// Returns a node's `driver_info`. It contains the plaintext password, so use real
    /// `credentials` only for a request body.
    pub(crate) fn build_driver_info(
        &self,
        credentials: &BmcCredentials,
        verify_certificate: bool,
    ) -> Value {
        let username = &credentials.username;
        let password = credentials.password.expose_secret();
        if self.is_ipmi() {
            let privilege_level = self
                .url
                .query_pairs()
                .find(|(key, _)| key == "privilegelevel")
                .map(|(_, privilege_level)| privilege_level);
            return json!({
                "ipmi_address": self.host().trim_matches(['[', ']']),
                "ipmi_port": self.url.port().unwrap_or(623).to_string(),
                "ipmi_username": username,
                "ipmi_password": password,
                "ipmi_priv_level": privilege_level.as_deref().unwrap_or("ADMINISTRATOR"),
            });
        }
        let mut driver_info = json!({
            "redfish_address": format!("{}://{}", self.protocol, self.url.authority()),
            "redfish_username": username,
            "redfish_password": password,
        });
        // Without `redfish_system_id`, Ironic uses the BMC's only system.
        if !["", "redfish/v1"].contains(&self.url.path().trim_matches('/')) {
            driver_info["redfish_system_id"] = self.url.path().into();
        }
        if !verify_certificate {
            driver_info["redfish_verify_ca"] = false.into();
        }
        driver_info
    }

    /// Returns whether a node's `driver_info` addresses the same system as this BMC.
    pub(crate) fn matches_driver_info(&self, driver_info: &Value) -> bool {
        let expected = self.build_driver_info(&BmcCredentials::default(), true);
        [
            "ipmi_address",
            "ipmi_port",
            "redfish_address",
            "redfish_system_id",
        ]
        .iter()
        .all(|field| expected[field] == driver_info[field])
    }

    /// Returns the prerequisites of this boot interface, to be checked after a ramdisk timeout.
    pub(crate) fn get_boot_requirements(&self) -> &'static str {
        match self.boot_interface {
            NETWORK_BOOT_INTERFACE => {
                "the interface with bootMACAddress boots from the network, and gets DHCP and iPXE from Ironic"
            }
            "redfish-https" => {
                "UEFI HTTP boot is enabled, and the firmware can download from Ironic's HTTP server"
            }
            _ => {
                "the BMC is licensed for virtual media and can download the ISO from Ironic's HTTP server, \
                 which must support range requests"
            }
        }
    }
}

fn build_unknown_scheme_blocker(full_scheme: &str, base_scheme: &str) -> Blocker {
    let schemes = SCHEMES.map(|(scheme, ..)| scheme);
    let fix = match find_closest_match(base_scheme, schemes.into_iter())
        .filter(|suggestion| *suggestion != base_scheme)
    {
        Some(suggestion) => format!("did you mean {suggestion}?"),
        None => format!(
            "use one of {}; a Redfish scheme may end in +http",
            schemes.join(", ")
        ),
    };
    Blocker::new(
        BMC_SCHEME_UNKNOWN,
        format!("no BMC driver supports the scheme {full_scheme}"),
        fix,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_each_scheme_to_driver_settings() {
        let credentials = BmcCredentials {
            username: "u".into(),
            password: "p".into(),
        };
        let format_result = |address: &str| match Bmc::parse(address) {
            Ok(bmc) => {
                let driver_info = bmc.build_driver_info(&credentials, bmc.is_ipmi());
                format!(
                    "{address}\n  {}\n  {driver_info}",
                    bmc.build_interface_fields()
                )
            }
            Err(Blocker { code, cause, fix }) => format!("{address}\n  {code}: {cause}: {fix}"),
        };
        let typical_addresses =
            SCHEMES.map(|(scheme, ..)| format!("{scheme}://10.0.0.21/redfish/v1/Systems/1"));
        let edge_cases = [
            "10.0.0.21:6230",
            "ipmi://[fd00::21]?privilegelevel=OPERATOR",
            "redfish+http://[fd00::21]:8000/redfish/v1/",
            "ipmi+http://10.0.0.21",
            "redfish-virtual-media://10.0.0.21",
            "irmc://10.0.0.21",
            "redfish://root:calvin@10.0.0.21",
            "redfish:///redfish/v1",
            "redfish//10.0.0.21/redfish/v1/Systems/1",
            "ipmi://10.0.0.300",
            "ipmi://bmc_1.example",
            "ipmi://10.0.0.21:0",
        ];
        let addresses = typical_addresses
            .iter()
            .map(String::as_str)
            .chain(edge_cases);
        let results = Vec::from_iter(addresses.map(format_result)).join("\n");
        insta::assert_snapshot!(results);
    }
}
