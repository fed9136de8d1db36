//! Go templates with the functions of sprig 3.3's hermetic set, as ClusterClass patches use them.

mod analysis;
mod casing;
mod collections;
mod constraint;
mod crypto;
mod encoding;
mod heap;
mod layout;
mod mutation;
mod numbers;
mod operators;
mod paths;
mod random;
mod reflection;
mod regexes;
mod rewrite;
mod table;
mod text;
mod time;
mod urls;
mod versions;

use std::sync::LazyLock;

use gtmpl_ng::Func;
use serde_json::Value;

pub use self::analysis::find_variables;
use crate::engine::MeteredTemplate;
use crate::scanner::scan_template;

/// The text that Go prints for an absent field.
pub const NO_VALUE: &str = "<no value>";

static FUNCTIONS: LazyLock<Vec<(&str, Func)>> = LazyLock::new(|| {
    [
        casing::list_functions(),
        collections::list_functions(),
        crypto::list_functions(),
        encoding::list_functions(),
        mutation::list_functions(),
        numbers::list_functions(),
        operators::list_functions(),
        paths::list_functions(),
        random::list_functions(),
        reflection::list_functions(),
        regexes::list_functions(),
        text::list_functions(),
        time::list_functions(),
        urls::list_functions(),
        versions::list_functions(),
    ]
    .concat()
});

/// Parses `text` with sprig's functions.
pub fn parse_template(text: &str) -> Result<MeteredTemplate, String> {
    let source = rewrite::insert_operators(&scan_template(text)?.text);
    // The operators add parentheses, and the engine's recursion must stay within the stack.
    scan_template(&source)?;
    MeteredTemplate::parse(&source, &FUNCTIONS)
}

/// Renders `text` with sprig's functions. An absent field is printed as [`NO_VALUE`].
///
/// The output depends only on the arguments. Random values are derived from `text` and from the
/// namespace and name in `builtin.cluster`, so that a change to another variable does not alter
/// them.
pub fn render_template(text: &str, variables: &Value) -> Result<String, String> {
    let template = parse_template(text)?;
    let cluster = &variables["builtin"]["cluster"];
    random::set_seed(&format!(
        "{}/{}/{text}",
        cluster["namespace"], cluster["name"]
    ));
    let output = template.render(heap::store_value(variables));
    heap::clear_maps();
    output
}

#[cfg(test)]
mod tests;
