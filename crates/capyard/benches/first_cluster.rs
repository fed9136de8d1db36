//! Measures the time to create a first cluster, with programs and the machine image cached.
//! Requires root.
#![expect(clippy::print_stdout, clippy::unwrap_used)]

use std::time::{Duration, Instant};

use capyard_testkit::Sandbox;

const RUN_COUNT: usize = 3;

fn main() {
    let sandbox = Sandbox::with_nodes(env!("CARGO_BIN_EXE_capyard"));
    let measure_seconds = |arguments| {
        let started_at = Instant::now();
        sandbox.run(arguments).assert_success();
        started_at.elapsed().as_secs_f64()
    };
    let measure_run = |_| {
        let start_seconds = measure_seconds("plane start");
        let up_seconds = measure_seconds("up");
        std::thread::sleep(Duration::from_secs(20));
        let status = std::fs::read_to_string(format!(
            "/proc/{}/status",
            sandbox.get_process_pid("manager").unwrap()
        ))
        .unwrap();
        let rss_kib = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"))
            .unwrap();
        let measurements = [
            start_seconds,
            start_seconds + up_seconds,
            measure_seconds("down --all --yes"),
            rss_kib.parse::<f64>().unwrap() / 1024.0,
        ];
        sandbox.run("plane stop").assert_success();
        std::fs::remove_dir_all(sandbox.get_path("home")).unwrap();
        measurements
    };
    // The first run builds the machine image if there is none.
    let runs: Vec<_> = (0..=RUN_COUNT).map(measure_run).skip(1).collect();
    for (index, name) in [
        "plane start (s)",
        "up, from cold (s)",
        "down (s)",
        "idle manager (MiB)",
    ]
    .iter()
    .enumerate()
    {
        let mut measurements: Vec<f64> = runs.iter().map(|run| run[index]).collect();
        measurements.sort_by(f64::total_cmp);
        println!(
            "{name:24} median {:5.1}   worst {:5.1}",
            measurements[RUN_COUNT / 2],
            measurements[RUN_COUNT - 1]
        );
    }
}
