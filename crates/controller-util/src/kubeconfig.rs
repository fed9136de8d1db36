//! Issues, stores and renews a workload cluster's admin kubeconfig.

use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_api::{Cluster, Resource};
use capyard_findings::Failure;
use capyard_kube_client::is_in_cluster;
use capyard_pki::{
    Certificate, CertificateAuthority, Endpoint, KeyAlgorithm, Subject, Validity, build_kubeconfig,
};
use capyard_runtime::{Action, ActionKey, KeyGenerator, ReconcileContext, ReconcileError};
use jiff::{SignedDuration, Timestamp};

use crate::cluster::get_endpoint;
use crate::codes::{NAME_TAKEN, SECRET_IMMUTABLE};
use crate::secrets::{build_secret_metadata, load_certificate_authority};

/// The validity period of an admin client certificate.
pub const LIFETIME_DAYS: i32 = 365;
/// Half the lifetime, so that the certificate is still valid after the management cluster has been
/// stopped for months.
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(LIFETIME_DAYS as i64 * 24 / 2);

/// Creates the Secret `<cluster>-kubeconfig` from the cluster's CA, and reissues it when it is due
/// for renewal or unparsable. A Secret that `owner` does not control is left unchanged.
pub fn ensure_kubeconfig(
    cx: &mut ReconcileContext,
    cluster: &Cluster,
    owner: &impl Resource,
    algorithm: KeyAlgorithm,
) -> Result<(), ReconcileError> {
    ensure_kubeconfig_signed_by(
        cx,
        cluster,
        owner,
        algorithm,
        &secret::format_ca_name(cluster.name()),
    )
}

/// Like [`ensure_kubeconfig`], but signs the client certificate with the CA in the Secret
/// `signer_secret_name`.
pub fn ensure_kubeconfig_signed_by(
    cx: &mut ReconcileContext,
    cluster: &Cluster,
    owner: &impl Resource,
    algorithm: KeyAlgorithm,
    signer_secret_name: &str,
) -> Result<(), ReconcileError> {
    let name = secret::format_kubeconfig_name(cluster.name());
    let existing_secret = cx.get::<Secret>(cluster.namespace(), &name)?;
    if let Some(existing_secret) = &existing_secret {
        if !existing_secret.metadata.is_controlled_by(owner) {
            return Ok(());
        }
        cx.patch_metadata(existing_secret.as_ref(), |metadata| {
            metadata.set_owner(owner.to_controller_reference())
        });
        let parse_client_expiry = |secret: &Secret| {
            Some(Certificate::from_kubeconfig(secret.get_str(secret::VALUE)?)?.expiry())
        };
        let expiry = cx.parse_secret(existing_secret, "kubeconfig-expiry", parse_client_expiry)?;
        if let Some(expiry) = expiry {
            cx.record_certificate_expiry(cluster, "kubeconfig", expiry);
        }
        if expiry.is_some() && !is_due_for_renewal(expiry, cx) {
            return Ok(());
        }
    }
    let action = IssueKubeconfig {
        signing_ca: load_certificate_authority(cx, cluster.namespace(), signer_secret_name)?,
        server_ca: load_certificate_authority(
            cx,
            cluster.namespace(),
            &secret::format_ca_name(cluster.name()),
        )?
        .certificate()
        .clone(),
        cluster_name: cluster.name().into(),
        endpoint: get_endpoint(cluster)?,
        keys: cx.create_key_generator(algorithm),
        now: cx.now(),
    };
    let kubeconfig_text = cx
        .start_action(
            ActionKey::new(format!(
                "kubeconfig/{}/{}",
                cluster.namespace(),
                cluster.name()
            )),
            action,
        )
        .or_wait("a kubeconfig to be issued")?;
    store_kubeconfig(
        cx,
        owner,
        Secret::new(build_secret_metadata(cluster, &name, owner))
            .with_data(secret::VALUE, kubeconfig_text),
    )
}

/// Creates or updates the kubeconfig Secret `desired`, for any distribution.
///
/// An existing Secret keeps its `type`, which is immutable. One that `owner` does not control is
/// never written, and blocks if its content differs.
pub fn store_kubeconfig(
    cx: &mut ReconcileContext,
    owner: &impl Resource,
    desired: Secret,
) -> Result<(), ReconcileError> {
    let Some(existing_secret) = cx.get::<Secret>(desired.namespace(), desired.name())? else {
        cx.create(&desired);
        return Ok(());
    };
    let existing_text = existing_secret.get_str(secret::VALUE).unwrap_or_default();
    let desired_text = desired.get_str(secret::VALUE).unwrap_or_default();
    let is_up_to_date = existing_text == desired_text
        || is_in_cluster(existing_text) && is_in_cluster(desired_text);
    let display_name = existing_secret.display_name();
    let delete_command = format!(
        "`kubectl delete secret {} --namespace {}`",
        existing_secret.name(),
        existing_secret.namespace()
    );
    match existing_secret.metadata.controller() {
        Some(_) if existing_secret.metadata.is_controlled_by(owner) => {}
        _ if is_up_to_date => return Ok(()),
        controller => {
            let owner_name = controller.map_or("another owner".into(), |owner| {
                format!("{} {}", owner.kind, owner.name)
            });
            let fix =
                format!("if the Secret is unused, run {delete_command} so that it is recreated");
            return Err(ReconcileError::blocked(
                NAME_TAKEN,
                format!("{display_name} exists, and belongs to {owner_name}"),
                fix,
            ));
        }
    }
    if existing_secret.immutable && !is_up_to_date {
        let cause = format!("{display_name} needs a new kubeconfig, but is marked immutable");
        return Err(ReconcileError::blocked(
            SECRET_IMMUTABLE,
            cause,
            format!("run {delete_command} so that the Secret is recreated"),
        ));
    }
    cx.patch(existing_secret.as_ref(), |secret| {
        if !is_up_to_date {
            secret.data.extend(desired.data);
        }
        secret.metadata.labels.extend(desired.metadata.labels);
        for owner in desired.metadata.owner_references {
            secret.metadata.set_owner(owner);
        }
    });
    Ok(())
}

/// Returns whether less than half of [`LIFETIME_DAYS`] remains before `expiry`, and schedules a
/// requeue for that time otherwise.
pub fn is_due_for_renewal(expiry: Option<Timestamp>, cx: &mut ReconcileContext) -> bool {
    expiry
        .and_then(|expiry| expiry.checked_sub(RENEW_BEFORE).ok())
        .is_some_and(|renewal_time| cx.has_passed_or_requeue(renewal_time))
}

/// The action that generates a key and issues an admin kubeconfig.
struct IssueKubeconfig {
    signing_ca: CertificateAuthority,
    server_ca: Certificate,
    cluster_name: String,
    endpoint: Endpoint,
    keys: KeyGenerator,
    now: Timestamp,
}

impl Action for IssueKubeconfig {
    type Output = String;

    async fn run(self) -> Result<String, Failure> {
        let admin = Subject {
            user: "kubernetes-admin",
            group: Some("system:masters"),
        };
        let key = self.keys.generate().await?;
        let credential = self.signing_ca.issue_client_certificate(
            admin,
            key,
            Validity::from_days(LIFETIME_DAYS, self.now),
        )?;
        let user = format!("{}-admin", self.cluster_name);
        Ok(build_kubeconfig(
            &self.cluster_name,
            &self.endpoint,
            &self.server_ca,
            &user,
            &credential,
        ))
    }
}
