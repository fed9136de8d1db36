//! Checks with access reviews that a subject has the RBAC permissions that it requires.

use std::collections::BTreeSet;

use anyhow::Result;
use capyard_api::Kind;
use capyard_embedded_cluster::MANAGER_USER;
use capyard_findings::Blocker;
use capyard_kube_client::codes::PERMISSION_DENIED;
use capyard_kube_client::rbac::{
    Permission, Subject, build_permission_blocker, find_missing_permissions,
};
use capyard_kube_client::{ApiError, KubeClient, ObjectRef};
use capyard_runtime::codes::REFERENCE_MISSING;
use capyard_runtime::{CheckResult, CheckStatus, Registry, SYSTEM_NAMESPACE};

use crate::builtins::Builtins;
use crate::install::{ManagerSpec, list_crd_names, list_webhook_permissions};
use crate::manager_config::ManagerConfig;
use crate::raw_object::get_crd_name;

const CHECK_NAME: &str = "permissions";

pub(super) async fn check_embedded_manager(api: &KubeClient, registry: &Registry) -> CheckResult {
    let required_permissions = registry.collect_access().list_permissions("");
    let mut result = check_permissions(
        api,
        "the manager",
        Subject::User(MANAGER_USER),
        required_permissions,
    )
    .await;
    if let CheckStatus::Failed(blocker) = &mut result.status {
        blocker.fix =
            "run `capyard plane stop` and `capyard plane start`, which restore its ClusterRole"
                .into();
    }
    result
}

/// Returns `None` if `manager` runs controllers that this version of capyard does not have.
pub(super) async fn check_installed_manager(
    api: &KubeClient,
    builtins: &Builtins,
    manager: &ManagerSpec,
) -> Option<CheckResult> {
    let mut registry = manager
        .config
        .filter_registry(builtins.build_registry())
        .ok()?;
    let crd_names = list_crd_names(api).await.unwrap_or_default();
    registry
        .scheme
        .retain_kinds(|kind| crd_names.managed.contains(&get_crd_name(kind)));
    let required =
        &manager.list_permissions(&registry) | &list_webhook_permissions(&registry.scheme);
    let name = manager.name();
    let subject = Subject::ServiceAccount {
        namespace: SYSTEM_NAMESPACE,
        name: &name,
    };
    Some(
        check_permissions(
            api,
            &format!("ServiceAccount {SYSTEM_NAMESPACE}/{name}"),
            subject,
            required,
        )
        .await,
    )
}

/// Checks `account`, given as `NAMESPACE/NAME`, for the permissions that `controllers` need in
/// `watch_namespace`. If `controllers` is empty and the account belongs to a known third-party
/// program, that program's permissions are checked instead.
pub(super) async fn check_service_account(
    api: &KubeClient,
    builtins: &Builtins,
    account: &str,
    controllers: &[String],
    watch_namespace: &str,
) -> Result<CheckResult> {
    let registry = builtins.build_registry();
    let required_permissions = match registry
        .diagnostics
        .iter()
        .find_map(|diagnostics| diagnostics.list_required_permissions(account))
    {
        Some(permissions) if controllers.is_empty() => permissions.into_iter().collect(),
        _ => {
            let config = ManagerConfig {
                controllers: controllers.into(),
                ..ManagerConfig::default()
            };
            config
                .resolve_for_pod(builtins)?
                .filter_registry(registry)?
                .collect_access()
                .list_permissions(watch_namespace)
        }
    };
    let subject_name = format!("ServiceAccount {account}");
    let (namespace, name) = account.split_once('/').unwrap_or_default();
    let target = ObjectRef::new(
        Kind::new("", "v1", "ServiceAccount", "serviceaccounts"),
        namespace,
        name,
    );
    if api.get(&target).await == Ok(None) {
        let blocker = Blocker::new(
            REFERENCE_MISSING,
            format!("{subject_name} does not exist"),
            "correct --service-account or --context",
        );
        return Ok(CheckResult::required(CHECK_NAME, Err(blocker)));
    }
    Ok(check_permissions(
        api,
        &subject_name,
        Subject::ServiceAccount { namespace, name },
        required_permissions,
    )
    .await)
}

async fn check_permissions(
    api: &KubeClient,
    subject_name: &str,
    subject: Subject<'_>,
    required_permissions: BTreeSet<Permission>,
) -> CheckResult {
    let required_count = required_permissions.len();
    match find_missing_permissions(api, subject, required_permissions).await {
        Ok(denied) if denied.is_empty() => CheckResult::required(
            CHECK_NAME,
            Ok(format!(
                "all {required_count} RBAC permissions are granted to {subject_name}"
            )),
        ),
        Ok(denied) => CheckResult::required(
            CHECK_NAME,
            Err(build_permission_blocker(subject_name, &denied)),
        ),
        Err(error) => build_skipped_result(CHECK_NAME, &error),
    }
}

/// Returns the warning for a check that cannot run, because its request has failed with `error`.
pub(super) fn build_skipped_result(check_name: &'static str, error: &ApiError) -> CheckResult {
    let blocker = Blocker::new(
        PERMISSION_DENIED,
        format!("this check cannot run: {error}"),
        "use credentials with read access",
    );
    CheckResult::optional(check_name, Err(blocker))
}
