//! Helpers for fault injection tests. The `status` output of each fault is compared with a section
//! of docs/troubleshooting.md, which acts as the snapshot. `INSTA_UPDATE=always` rewrites it.

use std::time::{Duration, Instant};

use capyard_testkit::{Sandbox, wait_for_with_timeout};

use crate::mask_volatile_values;

const PAGE_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/troubleshooting.md");

const DETECTION_TIMEOUT: Duration = Duration::from_mins(5);

/// An injected fault and its expected diagnosis.
pub(crate) struct FaultCase {
    /// The heading of the fault's section in the troubleshooting page.
    pub heading: &'static str,
    /// The name of the affected Cluster.
    pub cluster: &'static str,
    /// The expected prefix of the `status` output, such as `error[no-cni]`.
    pub label: &'static str,
}

/// Waits until `status` reports each of `cases`, and compares its first paragraph with the page.
pub(crate) fn assert_faults_reported(sandbox: &Sandbox, cases: &[FaultCase]) {
    assert_faults_reported_with_timeout(DETECTION_TIMEOUT, sandbox, cases);
}

/// Like [`assert_faults_reported`], with an explicit `timeout`.
#[expect(
    clippy::print_stdout,
    reason = "the durations are informational and not asserted"
)]
pub(crate) fn assert_faults_reported_with_timeout(
    timeout: Duration,
    sandbox: &Sandbox,
    cases: &[FaultCase],
) {
    let (start_time, mut pending) = (Instant::now(), Vec::from_iter(cases));
    wait_for_with_timeout(timeout, "`status` reports each fault", || {
        pending.retain(
            |FaultCase {
                 heading,
                 cluster,
                 label,
             }| {
                let read_status = || {
                    Some(sandbox.run(&format!("status {cluster}")).stdout)
                        .filter(|stdout| stdout.starts_with(label))
                };
                // Reads twice: a blocker is attributed to its source object until the owner has copied
                // it.
                let Some(status) = read_status().and_then(|_| read_status()) else {
                    return true;
                };
                println!("{:.0?}: {heading}", start_time.elapsed());
                assert!(
                    status.lines().all(|line| line.chars().count() <= 80),
                    "{status}"
                );
                assert_page_section(
                    heading,
                    &mask_volatile_values(status.split("\n\n").next().unwrap()),
                );
                false
            },
        );
        pending.is_empty().then_some(())
    });
}

/// Asserts that the first `text` code block under `heading` equals `actual`.
pub(crate) fn assert_page_section(heading: &str, actual: &str) {
    let page = std::fs::read_to_string(PAGE_PATH).unwrap();
    let section_offset = page
        .find(&format!("### {heading}\n"))
        .unwrap_or_else(|| panic!("the page has no section {heading}"));
    let start =
        section_offset + page[section_offset..].find("```text\n").unwrap() + "```text\n".len();
    let end = start + page[start..].find("```").unwrap();
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(
            PAGE_PATH,
            format!("{}{actual}\n{}", &page[..start], &page[end..]),
        )
        .unwrap();
    } else {
        assert_eq!(page[start..end].trim_end(), actual, "{heading}");
    }
}

/// Asserts that the first error of `doctor` has the code in `case.label`.
#[track_caller]
pub(crate) fn assert_doctor_agrees(sandbox: &Sandbox, case: &FaultCase) {
    let report = sandbox
        .run(&format!("doctor {} --format json", case.cluster))
        .parse_json();
    let first_error = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["severity"] == "error");
    assert_eq!(
        first_error
            .map(|finding| format!("error[{}]", finding["code"].as_str().unwrap()))
            .as_deref(),
        Some(case.label),
        "{report:#}"
    );
}
