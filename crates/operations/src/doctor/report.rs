//! The result of `capyard doctor`.

use capyard_findings::{Blocker, Finding, Severity};
use capyard_runtime::{CheckResult, CheckStatus};
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::fleet::{ClusterId, Fleet};

/// The results of all checks, grouped by subject.
pub struct DoctorReport {
    /// The host, the management cluster, and then each workload cluster.
    pub sections: Vec<ReportSection>,
    /// The objects that the checks have read, for a support bundle.
    pub(super) fleet: Fleet,
    pub(super) cluster_ids: Vec<ClusterId>,
}

/// The results of the checks of one subject, in execution order.
pub struct ReportSection {
    pub subject: CheckSubject,
    pub results: Vec<CheckResult>,
}

/// The system that a check applies to.
pub enum CheckSubject {
    /// The host that runs the embedded management cluster.
    Host,
    /// The embedded management cluster.
    EmbeddedCluster,
    /// A management cluster from a kubeconfig.
    RemoteCluster,
    /// A cluster that the management cluster manages.
    WorkloadCluster(ClusterId),
}

impl CheckSubject {
    /// Returns the heading of the subject's section.
    pub fn display_name(&self) -> String {
        match self {
            Self::Host => "This host".into(),
            Self::EmbeddedCluster | Self::RemoteCluster => "The management cluster".into(),
            Self::WorkloadCluster(id) => format!("Cluster {id}"),
        }
    }

    /// Returns the value of the JSON key `of`, which scripts match and which therefore must not
    /// change.
    fn to_json_value(&self) -> String {
        match self {
            Self::EmbeddedCluster => "The plane".into(),
            _ => self.display_name(),
        }
    }
}

impl DoctorReport {
    /// Returns a finding for each check that has failed or warned.
    pub fn list_findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for section in &self.sections {
            for result in &section.results {
                let (severity, Blocker { code, cause, fix }) = match result.status.clone() {
                    CheckStatus::Passed(_) => continue,
                    CheckStatus::Warning(blocker) => (Severity::Warning, blocker),
                    CheckStatus::Failed(blocker) => (Severity::Error, blocker),
                };
                let finding = Finding::new(severity, code, cause).help(fix);
                findings.push(match &section.subject {
                    CheckSubject::WorkloadCluster(id) => finding.about("Cluster", &id.name),
                    _ => finding,
                });
            }
        }
        findings
    }
}

impl Serialize for DoctorReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut checks = Vec::new();
        for section in &self.sections {
            let subject = section.subject.to_json_value();
            for result in &section.results {
                let (state, message) = match &result.status {
                    CheckStatus::Passed(message) => ("ok", message),
                    CheckStatus::Warning(blocker) => ("warning", &blocker.cause),
                    CheckStatus::Failed(blocker) => ("error", &blocker.cause),
                };
                let check_name = result.name;
                checks.push(json!({ "of": subject, "link": check_name, "state": state, "message": message }));
            }
        }
        let findings: Vec<_> = self.list_findings().iter().map(Finding::to_json).collect();
        json!({ "findings": findings, "checks": checks }).serialize(serializer)
    }
}
