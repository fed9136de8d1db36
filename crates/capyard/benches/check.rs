//! Measures the wall time of `capyard check`, including process startup, on 1 to 4,000 copies of a
//! v1beta1 cluster template.
#![expect(clippy::print_stdout, clippy::unwrap_used)]

use std::process::Command;
use std::time::Instant;

use capyard_testkit::CommandOutput;

const TEMPLATE: &str = include_str!("../../../examples/template-v1beta1.yaml");
const RUN_COUNT: usize = 5;

fn main() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for cluster_count in [1, 100, 1000, 4000] {
        let render_cluster = |index| {
            TEMPLATE.replace("${CLUSTER_NAME}", &format!("${{CLUSTER_NAME}}-{index}")) + "---\n"
        };
        std::fs::write(
            &file,
            (0..cluster_count).map(render_cluster).collect::<String>(),
        )
        .unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_capyard"));
        command
            .args(["check", "-f"])
            .arg(file.path())
            .env("CLUSTER_NAME", "lab");
        let mut durations = [(); RUN_COUNT].map(|()| {
            let started_at = Instant::now();
            assert!(
                CommandOutput::capture(&mut command)
                    .assert_success()
                    .starts_with("No findings")
            );
            started_at.elapsed()
        });
        durations.sort();
        println!(
            "{cluster_count:5} clusters   median {:7.1} ms",
            durations[RUN_COUNT / 2].as_secs_f64() * 1000.0
        );
    }
}
