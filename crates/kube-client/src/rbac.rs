//! RBAC permissions: generating role rules and running access reviews.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use capyard_api::Kind;
use capyard_api::conditions::format_name_list;
use capyard_findings::Blocker;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::codes::PERMISSION_DENIED;
use crate::{ApiError, KubeClient, ObjectRef};

/// One verb on one resource. An empty `namespace` or `name` matches all namespaces or objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub namespace: String,
    pub group: String,
    /// The resource and optional subresource, such as `machines` or `machines/status`.
    pub resource: String,
    pub name: String,
    pub verb: String,
}

/// The subject of an access review.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// The identity of the client that sends the review.
    Caller,
    User(&'a str),
    ServiceAccount {
        namespace: &'a str,
        name: &'a str,
    },
}

impl Permission {
    /// Returns one permission for each of `verbs` on all objects of `resource`.
    pub fn for_resource(verbs: &[&str], group: &str, resource: &str, namespace: &str) -> Vec<Self> {
        let base_permission = Self {
            namespace: namespace.into(),
            group: group.into(),
            resource: resource.into(),
            ..Self::default()
        };
        verbs
            .iter()
            .map(|&verb| Self {
                verb: verb.into(),
                ..base_permission.clone()
            })
            .collect()
    }

    /// Returns one permission for each of `verbs` on `target`. RBAC cannot restrict `create` by
    /// name, so that verb covers the whole resource.
    pub fn for_object(target: &ObjectRef, verbs: &[&str]) -> Vec<Self> {
        let mut permissions = Self::for_resource(
            verbs,
            &target.kind.group,
            &target.kind.plural,
            &target.namespace,
        );
        for permission in permissions
            .iter_mut()
            .filter(|permission| permission.verb != "create")
        {
            permission.name.clone_from(&target.name);
        }
        permissions
    }

    async fn is_allowed(&self, api: &KubeClient, subject: Subject<'_>) -> Result<bool, ApiError> {
        const GROUP: &str = "authorization.k8s.io";
        let (resource, subresource) = self
            .resource
            .split_once('/')
            .unwrap_or((&self.resource, ""));
        let mut spec = match subject {
            Subject::Caller => json!({}),
            Subject::User(user) => json!({ "user": user }),
            Subject::ServiceAccount { namespace, name } => json!({
                "user": format!("system:serviceaccount:{namespace}:{name}"),
                "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
            }),
        };
        spec["resourceAttributes"] = json!({
            "verb": self.verb,
            "group": self.group,
            "resource": resource,
            "subresource": subresource,
            "namespace": self.namespace,
            "name": self.name,
        });
        let kind = match subject {
            Subject::Caller => Kind::new(
                GROUP,
                "v1",
                "SelfSubjectAccessReview",
                "selfsubjectaccessreviews",
            ),
            _ => Kind::new(GROUP, "v1", "SubjectAccessReview", "subjectaccessreviews"),
        };
        let review = json!({ "apiVersion": kind.api_version(), "kind": kind.name, "spec": spec });
        Ok(api.create(&ObjectRef::new(kind, "", ""), &review).await?["status"]["allowed"] == true)
    }
}

/// Formats as, for example, `patch machines/status.cluster.x-k8s.io`.
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}{}{}",
            self.verb,
            self.resource,
            if self.group.is_empty() { "" } else { "." },
            self.group
        )
    }
}

/// Returns the permissions in `required_permissions` that the API server denies to `subject`.
pub async fn find_missing_permissions(
    api: &KubeClient,
    subject: Subject<'_>,
    required_permissions: BTreeSet<Permission>,
) -> Result<BTreeSet<Permission>, ApiError> {
    let review = |permission: Permission| async move {
        Ok((permission.is_allowed(api, subject).await?, permission))
    };
    let results: Vec<_> = stream::iter(required_permissions)
        .map(review)
        .buffer_unordered(16)
        .try_collect()
        .await?;
    Ok(results
        .into_iter()
        .filter_map(|(is_allowed, permission)| (!is_allowed).then_some(permission))
        .collect())
}

/// Returns the rules of a role that grants `permissions`, ignoring their namespaces.
pub fn build_role_rules<'a>(permissions: impl IntoIterator<Item = &'a Permission>) -> Vec<Value> {
    let mut verbs = BTreeMap::<_, BTreeSet<_>>::new();
    for Permission {
        group,
        resource,
        name,
        verb,
        ..
    } in permissions
    {
        verbs
            .entry((group, resource, name))
            .or_default()
            .insert(verb);
    }
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for ((group, resource, name), verbs) in verbs {
        names
            .entry((group, resource, !name.is_empty(), verbs))
            .or_default()
            .push(name);
    }
    let rules = names
        .into_iter()
        .map(|((group, resource, is_named, verbs), names)| {
            let mut rule = json!({ "apiGroups": [group], "resources": [resource], "verbs": verbs });
            if is_named {
                rule["resourceNames"] = json!(names);
            }
            rule
        });
    rules.collect()
}

/// Groups `permissions` by namespace. The empty key holds the cluster-wide permissions.
pub fn group_by_namespace(permissions: &BTreeSet<Permission>) -> BTreeMap<&str, Vec<&Permission>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for permission in permissions {
        groups
            .entry(permission.namespace.as_str())
            .or_default()
            .push(permission);
    }
    groups
}

/// Builds the blocker "`subject` may not ...", whose fix lists the rules that grant
/// `missing_permissions`.
pub fn build_permission_blocker(
    subject: &str,
    missing_permissions: &BTreeSet<Permission>,
) -> Blocker {
    Blocker::new(
        PERMISSION_DENIED,
        format!(
            "{subject} may not {}",
            format_name_list(missing_permissions.iter().map(ToString::to_string))
        ),
        format_grant_instructions(missing_permissions),
    )
}

/// Formats the rules that grant `missing_permissions` as flow-style YAML, which stays valid if
/// lines are wrapped.
pub(crate) fn format_grant_instructions(missing_permissions: &BTreeSet<Permission>) -> String {
    let format_flow_style = |rule: &Value| {
        format!(
            "\n- {}",
            rule.to_string().replace(',', ", ").replace("\":", "\": ")
        )
    };
    let instructions =
        group_by_namespace(missing_permissions)
            .into_iter()
            .map(|(namespace, permissions)| {
                let role = match namespace {
                    "" => "a ClusterRole that is bound to it".into(),
                    _ => format!("a Role in namespace {namespace} that is bound to it"),
                };
                format!(
                    "add to the rules of {role}:{}",
                    String::from_iter(build_role_rules(permissions).iter().map(format_flow_style))
                )
            });
    instructions.collect::<Vec<_>>().join("\nand ")
}
