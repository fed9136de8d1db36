//! Generates the compatibility table from the distributions' version tables.

use std::fmt::Write;

use crate::build_registry;
use crate::reference::assert_up_to_date;

const INTRODUCTION: &str = "# Compatibility

`capyard new` selects the last row of a distribution. A release that is newer than the table is
treated like that row, with a warning. [Testing](../internals/testing.md#real-services-and-fakes)
describes each fake.

| System | Release | Kubernetes | What ran | What was only read |
|---|---|---|---|---|
";

/// The evidence for each row, as `distribution | first version | what ran | what was only read`. It
/// applies until the distribution's next line.
const EVIDENCE: &str = include_str!("compatibility.txt");

/// The upstream APIs, as `system | release | what ran | what was only read`.
const APIS: &str = include_str!("compatibility-apis.txt");

fn parse_rows(text: &str) -> impl Iterator<Item = [&str; 4]> {
    text.lines().map(|line| {
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        cells.try_into().unwrap()
    })
}

#[test]
fn compatibility_table_is_up_to_date() {
    let mut page = String::from(INTRODUCTION);
    let mut evidence_rows = parse_rows(EVIDENCE).peekable();
    let mut evidence = [""; 4];
    for release in build_registry().distribution_releases {
        let (distribution, version) = (release.distribution, release.version);
        let first_version = version.split(' ').next().unwrap();
        evidence = evidence_rows
            .next_if(|row| row[..2] == [distribution, first_version])
            .unwrap_or(evidence);
        let [evidence_distribution, _, ran, read] = evidence;
        assert_eq!(evidence_distribution, distribution, "{version}");
        let kubernetes = match release.kubernetes_minors.map(|minors| minors.into_inner()) {
            Some((first, last)) if first == last => format!("1.{first}"),
            Some((first, last)) => format!("1.{first} to 1.{last}"),
            None => "That of the cluster".into(),
        };
        let system = format!("[{distribution}](../distributions/{distribution}.md)");
        writeln!(
            page,
            "| {system} | {version} | {kubernetes} | {ran} | {read} |"
        )
        .unwrap();
    }
    assert_eq!(evidence_rows.next(), None, "no release matches this line");
    for [system, version, ran, read] in parse_rows(APIS) {
        writeln!(page, "| {system} | {version} | | {ran} | {read} |").unwrap();
    }
    assert_up_to_date("reference/compatibility.md", &page);
}
