//! Generates the reference pages, and checks the manual. `INSTA_UPDATE=always` rewrites the pages.

use std::fmt::Write;
use std::process::Command;

use capyard_api::json::{as_str_or_empty, iter_items};
use capyard_findings::Source;
use capyard_manifest::parse_values;
use capyard_testkit::CommandOutput;
use regex::Regex;

use crate::{TestDirectory, get_repository_root, list_repository_files, run_capyard};

#[track_caller]
pub(crate) fn assert_up_to_date(name: &str, page: &str) {
    let path = get_repository_root().join("docs").join(name);
    let page = format!("<!-- Generated: see docs/internals/testing.md. -->\n{page}");
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).is_ok_and(|content| content == page),
        "{name} is stale; INSTA_UPDATE=always rewrites it"
    );
}

/// Returns the name and `--help` text of `command` and of all its subcommands, in pre-order.
fn collect_help_texts(command: &str) -> Vec<(String, String)> {
    let help = run_capyard(&format!("{command} --help")).assert_success();
    let subcommand_lines = help
        .split_once("Commands:\n")
        .map_or("", |(_, rest)| rest)
        .lines()
        .take_while(|line| !line.is_empty());
    let names = subcommand_lines
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help");
    let subcommands = Vec::from_iter(
        names.flat_map(|name| collect_help_texts(format!("{command} {name}").trim())),
    );
    [(command.to_owned(), help)]
        .into_iter()
        .chain(subcommands)
        .collect()
}

#[test]
fn cli_reference_is_up_to_date() {
    let mut page = String::from("# Every command and flag\n");
    for (command, help) in collect_help_texts("") {
        let lines = String::from_iter(help.lines().flat_map(|line| [line.trim_end(), "\n"]));
        write!(
            page,
            "\n## {}\n\n```text\n{lines}```\n",
            format!("capyard {command}").trim()
        )
        .unwrap();
    }
    assert_up_to_date("reference/cli.md", &page);
}

#[test]
fn kinds_reference_is_up_to_date() {
    let mut page = String::from(
        "# Every kind\n\n`kubectl explain KIND` describes each field, and `capyard crds --format json-schema` does for an editor.\n",
    );
    let crds = run_capyard("crds --format json").parse_json();
    let mut specs = Vec::from_iter(iter_items(&crds["items"]).map(|crd| &crd["spec"]));
    specs.sort_by_key(|spec| {
        (
            as_str_or_empty(&spec["group"]),
            as_str_or_empty(&spec["names"]["kind"]),
        )
    });
    for group in specs.chunk_by(|a, b| a["group"] == b["group"]) {
        write!(
            page,
            "\n## {}\n\n| Kind | Versions, the stored one first | Is |\n|---|---|---|\n",
            as_str_or_empty(&group[0]["group"])
        )
        .unwrap();
        for spec in group {
            let versions = Vec::from_iter(
                iter_items(&spec["versions"]).map(|version| as_str_or_empty(&version["name"])),
            )
            .join(", ");
            let description =
                as_str_or_empty(&spec["versions"][0]["schema"]["openAPIV3Schema"]["description"]);
            writeln!(
                page,
                "| {} | {versions} | {description} |",
                as_str_or_empty(&spec["names"]["kind"])
            )
            .unwrap();
        }
    }
    assert_up_to_date("reference/kinds.md", &page);
}

#[test]
fn permissions_reference_is_up_to_date() {
    let mut page = String::from(
        "# The manager's permissions\n\nThese are the roles of `capyard install --print`, with its usual controllers.\n",
    );
    let objects = parse_values(&Source::new(
        "",
        run_capyard("install --print").assert_success(),
    ))
    .unwrap();
    for role in objects
        .iter()
        .filter(|object| iter_items(&object["rules"]).len() > 0)
    {
        let title = format!(
            "{} {}",
            as_str_or_empty(&role["kind"]),
            as_str_or_empty(&role["metadata"]["name"])
        );
        write!(
            page,
            "\n## {title}\n\n| Groups | Resources | Only these names | Verbs |\n|---|---|---|---|\n"
        )
        .unwrap();
        for rule in iter_items(&role["rules"]) {
            let cell = |field| {
                Vec::from_iter(
                    iter_items(&rule[field])
                        .map(|entry| format!("`{entry}`").replace('"', ""))
                        .filter(|entry| entry != "``"),
                )
                .join(", ")
            };
            writeln!(
                page,
                "| {} |",
                ["apiGroups", "resources", "resourceNames", "verbs"]
                    .map(cell)
                    .join(" | ")
            )
            .unwrap();
        }
    }
    assert_up_to_date("reference/permissions.md", &page);
}

#[test]
fn findings_page_is_up_to_date() {
    let mut page = String::from(
        "# Findings and blockers\n\n\
         A finding comes from `capyard check`, `up` or admission. A blocker is an error on a live\n\
         object. Both have one of these codes, whose meaning never changes. `capyard explain CODE`\n\
         prints the same text. `up` keeps waiting only on a code that is marked as transient.\n",
    );
    for entry in iter_items(&run_capyard("explain --format json").parse_json()["codes"]) {
        let [code, help] = ["code", "help"].map(|field| entry[field].as_str().unwrap());
        let suffix = if entry["class"] == "transient" {
            "\n\nTransient."
        } else {
            ""
        };
        write!(page, "\n## {code}\n\n{help}{suffix}\n").unwrap();
    }
    assert_up_to_date("findings.md", &page);
}

fn read_doc_pages() -> impl Iterator<Item = (std::path::PathBuf, String)> {
    let paths = [
        "",
        "docs",
        "docs/distributions",
        "docs/guides",
        "docs/internals",
        "docs/providers",
        "docs/reference",
    ]
    .into_iter()
    .flat_map(list_repository_files)
    .filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

#[test]
fn doc_links_resolve() {
    let link = Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap();
    let anchor = |line: &str| {
        line.trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(
                |character: char| !character.is_alphanumeric() && character != '-',
                "",
            )
    };
    for (path, page) in read_doc_pages() {
        for (link_text, [file, heading]) in
            link.captures_iter(&page).map(|captures| captures.extract())
        {
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let headings = std::fs::read_to_string(&target).unwrap_or_default();
            let has_heading = heading.is_empty()
                || headings
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading);
            assert!(
                target.exists() && has_heading,
                "{link_text} in {}",
                path.display()
            );
        }
    }
}

#[test]
fn documented_commands_and_flags_exist() {
    let help_texts = collect_help_texts("");
    let command_pattern = Regex::new(r"(?m)(?:^|`|\$ )capyard ([a-z][^`\n|>#]*)").unwrap();
    for (path, page) in read_doc_pages() {
        // A line of prose can also start with `capyard`, so match only inside code.
        let is_code = |offset: usize| {
            page[..offset].matches("```").count() % 2 == 1 || page[offset..].starts_with('`')
        };
        for line in command_pattern
            .captures_iter(&page)
            .filter(|captures| is_code(captures.get_match().start()))
            .map(|captures| captures[1].to_owned())
        {
            let matches_command =
                |command: &String| format!("{line} ").starts_with(&format!("{command} "));
            let help = help_texts
                .iter()
                .rfind(|(command, _)| matches_command(command))
                .map(|(_, help)| help);
            let mut flags = line.split([' ', '=']).filter(|word| word.starts_with("--"));
            assert!(
                help.is_some_and(|help| flags.all(|flag| help.contains(flag))),
                "capyard {line} in {}",
                path.display()
            );
        }
    }
}

#[test]
fn every_example_passes_check() {
    let directory = TestDirectory::with_files(&[("empty", "")]);
    for example in list_repository_files("examples") {
        let mut findings = directory.list_findings(&format!("-f {}", example.display()));
        findings.retain(|finding| !finding.starts_with("note "));
        assert_eq!(findings, [""; 0], "{}", example.display());
    }
}

#[test]
fn bash_completes_command_names() {
    let directory = TestDirectory::with_files(&[(
        "completions",
        run_capyard("completions bash").assert_success(),
    )]);
    let script = r#"source completions; COMP_WORDS=(capyard pla); COMP_CWORD=1; _capyard capyard pla capyard; echo "${COMPREPLY[*]}""#;
    assert_eq!(
        CommandOutput::capture(
            Command::new("bash")
                .args(["-c", script])
                .current_dir(directory.0.path())
        )
        .assert_success(),
        "plan plane\n"
    );
}

#[test]
fn each_command_has_a_man_page() {
    let directory = TestDirectory::with_files(&[("empty", "")]);
    assert!(
        run_capyard("man")
            .assert_success()
            .contains(".TH capyard 1")
    );
    directory.run("man --to pages").assert_success();
    for (command, _) in collect_help_texts("") {
        let name = format!("capyard {command}").trim().replace(' ', "-");
        assert!(
            directory.0.path().join(format!("pages/{name}.1")).exists(),
            "{name}"
        );
    }
}
