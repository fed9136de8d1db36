//! The commands and the variables that docs/providers/metal3.md gives to users, rewritten for loopback.

use regex::{Captures, Regex};

const GUIDE: &str = include_str!("../../../../../docs/providers/metal3.md");

/// Where Ironic, its web server and the BMCs listen.
#[derive(Clone, Copy)]
pub(super) struct Ports {
    pub ironic: u16,
    pub web_server: u16,
    pub bmc: u16,
}

/// Returns the guide's first shell block that contains `marker`, with loopback and `ports` in place of its addresses.
pub(super) fn extract_script(marker: &str, ports: Ports) -> String {
    let mut blocks = GUIDE
        .split("```sh\n")
        .skip(1)
        .filter_map(|text| text.split("```").next());
    let block = blocks
        .find(|block| block.contains(marker))
        .unwrap_or_else(|| panic!("the guide has no {marker:?}"));
    let replace_address = |captures: &Captures| match &captures[0] {
        "6385" => ports.ironic.to_string(),
        "6180" => ports.web_server.to_string(),
        _ => "127.0.0.1".into(),
    };
    Regex::new(r"\b(10\.0\.0\.2|6385|6180)\b")
        .unwrap()
        .replace_all(block, replace_address)
        .into()
}

/// Returns the value that the guide exports for the variable `name`.
pub(super) fn extract_variable(name: &str, ports: Ports) -> String {
    let assignment = format!("{name}=");
    let script = extract_script(&assignment, ports);
    script
        .split_whitespace()
        .find_map(|word| word.strip_prefix(&assignment))
        .unwrap()
        .into()
}
