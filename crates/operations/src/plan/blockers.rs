//! Separates the blockers that a change causes from those that the cluster already has.

use capyard_findings::Finding;
use capyard_findings::codes::{QUORUM_AT_RISK, QUORUM_LOST, REPAIR_HELD};

/// Returns whether `blocker` depends on the health of existing machines, which the simulation only
/// approximates.
fn depends_on_machine_health(blocker: &Finding) -> bool {
    blocker.code == QUORUM_AT_RISK || blocker.code == QUORUM_LOST || blocker.code == REPAIR_HELD
}

/// The state of the cluster without the change.
#[derive(Default)]
pub(super) struct Baseline {
    /// The blockers from a simulation of the unchanged objects.
    pub simulated_blockers: Vec<Finding>,
    /// Whether a live object has a blocker now.
    pub is_blocked: bool,
}

/// Returns the members of `blockers`, from the simulation with the change, that the change causes.
pub(super) fn find_caused_blockers(blockers: &[Finding], baseline: &Baseline) -> Vec<Finding> {
    let is_terminal = |blocker: &&Finding| !blocker.code.is_transient();
    let contains =
        |list: &[Finding], blocker| list.iter().any(|other| is_same_blocker(other, blocker));
    // A controller reports one blocker at a time, so a change that fixes one may reveal the next.
    if baseline
        .simulated_blockers
        .iter()
        .filter(is_terminal)
        .any(|blocker| !contains(blockers, blocker))
    {
        return Vec::new();
    }
    let is_preexisting = |blocker| {
        contains(&baseline.simulated_blockers, blocker)
            || baseline.is_blocked && depends_on_machine_health(blocker)
    };
    blockers
        .iter()
        .filter(is_terminal)
        .filter(|blocker| !is_preexisting(*blocker))
        .cloned()
        .collect()
}

/// Compares the code and the object name, without the random suffixes that each simulation
/// generates.
fn is_same_blocker(left: &Finding, right: &Finding) -> bool {
    let [left_object, right_object] = [left, right]
        .map(|blocker| strip_generated_suffixes(blocker.object.as_deref().unwrap_or_default()));
    left.code == right.code && left_object == right_object
}

fn strip_generated_suffixes(mut name: &str) -> &str {
    let is_generated = |suffix: &str| {
        suffix.len() == 5
            && suffix
                .chars()
                .all(|character| capyard_api::names::SUFFIX_ALPHABET.contains(character))
    };
    while let Some((stem, _)) = name
        .rsplit_once('-')
        .filter(|(_, suffix)| is_generated(suffix))
    {
        name = stem;
    }
    name
}

#[cfg(test)]
mod tests {
    use capyard_findings::codes::VERSION_SKEW;
    use capyard_runtime::codes::REFERENCE_MISSING;

    use super::*;

    fn build_blocker(code: capyard_findings::Code, name: &str) -> Finding {
        Finding::error(code, "cause").about("Machine", name)
    }

    fn count_caused_blockers(
        blockers: &[Finding],
        simulated_blockers: &[Finding],
        is_blocked: bool,
    ) -> usize {
        find_caused_blockers(
            blockers,
            &Baseline {
                simulated_blockers: simulated_blockers.to_vec(),
                is_blocked,
            },
        )
        .len()
    }

    #[test]
    fn counts_new_blocker_beside_preexisting_one() {
        let blockers = [
            build_blocker(REFERENCE_MISSING, "web-x7k2p"),
            build_blocker(REFERENCE_MISSING, "jobs"),
        ];
        assert_eq!(
            count_caused_blockers(
                &blockers,
                &[build_blocker(REFERENCE_MISSING, "web-m2zl8")],
                true
            ),
            1
        );
    }

    #[test]
    fn accepts_fix_that_reveals_another_blocker() {
        let before = [build_blocker(REFERENCE_MISSING, "web")];
        let after = [build_blocker(VERSION_SKEW, "web")];
        assert_eq!(count_caused_blockers(&after, &before, true), 0);
    }

    #[test]
    fn ignores_quorum_blocker_only_on_blocked_cluster() {
        let blockers = [build_blocker(QUORUM_AT_RISK, "demo")];
        assert_eq!(
            [true, false].map(|is_blocked| count_caused_blockers(&blockers, &[], is_blocked)),
            [0, 1]
        );
    }
}
