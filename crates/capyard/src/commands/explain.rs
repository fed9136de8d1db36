//! `capyard explain`: prints the help text of a finding code.

use anyhow::Result;
use capyard_findings::Code;
use capyard_manifest::find_closest_match;
use capyard_operations::usage_error;
use serde_json::json;

use crate::output::{Format, format_table, print_json, print_result};

#[derive(clap::Args)]
pub(crate) struct ExplainArgs {
    /// A finding's or a blocker's code, such as reference-missing. Without one, all are listed
    code: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl ExplainArgs {
    pub(super) fn run(self) -> Result<()> {
        let codes = match &self.code {
            Some(name) => vec![find_code(name)?],
            None => Code::list_all(),
        };
        match self.format {
            Format::Json => {
                let entries = codes.iter().map(|code| json!({ "code": code, "class": code.class(), "help": code.render_help() }));
                print_json(&json!({ "codes": Vec::from_iter(entries) }));
            }
            Format::Human if self.code.is_some() => {
                for code in &codes {
                    print_result(format_args!(
                        "{}\n\n{}",
                        console::style(code).bold(),
                        code.render_help()
                    ));
                }
            }
            Format::Human => print_result(format_table(codes.iter().map(build_summary_row))),
        }
        Ok(())
    }
}

/// Finds a code by its name, or by a condition's reason, which is the name in Pascal case.
fn find_code(name: &str) -> Result<Code> {
    let normalize_name = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    let codes = Code::list_all();
    if let Some(code) = codes
        .iter()
        .find(|code| normalize_name(code.name()) == normalize_name(name))
    {
        return Ok(code.clone());
    }
    let fix = match find_closest_match(name, codes.iter().map(Code::name)) {
        Some(suggestion) => format!("did you mean {suggestion}?"),
        None => "`capyard explain` lists all codes".into(),
    };
    Err(usage_error(format!("unknown finding code {name}"), fix))
}

fn build_summary_row(code: &Code) -> [String; 2] {
    let help = code.render_help();
    [code.name(), help.lines().next().unwrap_or_default()].map(String::from)
}
