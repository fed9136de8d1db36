//! The flags that select a management cluster other than the embedded one.

use std::path::PathBuf;

use anyhow::Result;
use capyard_api::names::group;
use capyard_kube_client::KubeClient;
use capyard_operations::{ClusterLocation, Connection, usage_error, user_error};
use kube::config::{Kubeconfig, KubeconfigError};

/// The commands that messages suggest, and that need the flags to use the same management cluster.
const REMOTE_COMMANDS: [&str; 8] = [
    "up",
    "down",
    "status",
    "doctor",
    "resume",
    "replace",
    "install",
    "uninstall",
];

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Management cluster")]
pub(crate) struct RemoteArgs {
    /// Use the cluster in this kubeconfig instead of the embedded management cluster
    #[arg(long, value_name = "FILE", global = true)]
    kubeconfig: Option<PathBuf>,
    /// The context to use, from --kubeconfig or else from the default kubeconfig
    #[arg(long, global = true)]
    context: Option<String>,
}

impl RemoteArgs {
    pub(crate) fn new(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self {
            kubeconfig,
            context,
        }
    }

    pub(crate) fn is_set(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    /// Returns the shell-quoted flags for a suggested command. The result is empty or starts with a
    /// space.
    pub(crate) fn format_flags(&self) -> String {
        let path = self.kubeconfig.as_ref().map(|path| path.to_string_lossy());
        let flags = [
            ("kubeconfig", path.as_deref()),
            ("context", self.context.as_deref()),
        ]
        .into_iter();
        flags
            .filter_map(|(flag, value)| {
                Some(format!(" --{flag} {}", shlex::try_quote(value?).ok()?))
            })
            .collect()
    }

    /// Appends the flags to each backquoted command in `message`, which would otherwise use the
    /// embedded management cluster.
    pub(crate) fn add_flags_to_commands(&self, message: &str) -> String {
        let mut spans: Vec<String> = message.split('`').map(Into::into).collect();
        for span in &mut spans {
            let command = span
                .strip_prefix("capyard ")
                .and_then(|arguments| arguments.split(' ').next());
            if command.is_some_and(|command| REMOTE_COMMANDS.contains(&command)) {
                *span += &self.format_flags();
            }
        }
        spans.join("`")
    }

    /// Builds a client from the kubeconfig, without sending a request.
    pub(crate) async fn connect(&self) -> Result<Connection> {
        if !self.is_set() {
            return Err(usage_error(
                "this command needs a Kubernetes cluster",
                "select one with --kubeconfig or --context",
            ));
        }
        let kubeconfig = self
            .kubeconfig
            .as_ref()
            .map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let kubeconfig = kubeconfig.map_err(|error| {
            let cause = match error {
                KubeconfigError::ReadConfig(error, path) => {
                    format!("cannot read {}: {error}", path.display())
                }
                // Omit the parser's error, which may quote a private key.
                _ => "the kubeconfig is not valid".into(),
            };
            usage_error(
                cause,
                "set --kubeconfig to the management cluster's kubeconfig",
            )
        })?;
        let name = self
            .context
            .clone()
            .or_else(|| kubeconfig.current_context.clone())
            .unwrap_or_default();
        let Some(context) = kubeconfig
            .contexts
            .iter()
            .find(|context| context.name == name)
        else {
            let known_names: Vec<_> = kubeconfig
                .contexts
                .iter()
                .map(|context| context.name.as_str())
                .collect();
            let fix = format!("set --context to one of: {}", known_names.join(", "));
            return Err(usage_error(
                format!("the kubeconfig has no context {name:?}"),
                fix,
            ));
        };
        let cluster_name = context.context.as_ref().map(|context| &context.cluster);
        let cluster = kubeconfig
            .clusters
            .iter()
            .find(|cluster| Some(&cluster.name) == cluster_name);
        let server = cluster
            .and_then(|entry| entry.cluster.as_ref()?.server.as_deref())
            .unwrap_or_default();
        // Strip the URL's user information, which may contain a password.
        let location = ClusterLocation::Context(format!(
            "{name} ({})",
            server.rsplit('@').next().unwrap_or_default()
        ));
        Ok(Connection {
            api: KubeClient::from_context(kubeconfig, Some(name)).await?,
            location,
        })
    }

    /// Connects, and verifies that the API server is reachable and accepts the credentials.
    pub(crate) async fn connect_and_verify_credentials(&self) -> Result<Connection> {
        let connection = self.connect().await?;
        connection
            .api
            .get_path("/api")
            .await
            .map_err(|error| connection.map_error("use", &error))?;
        Ok(connection)
    }

    /// Like [`Self::connect_and_verify_credentials`], and also verifies that the cluster serves
    /// Cluster API.
    pub(crate) async fn connect_and_verify_installation(&self) -> Result<KubeClient> {
        let Connection { api, location } = self.connect_and_verify_credentials().await?;
        match api.get_path(&format!("/apis/{}", group::CORE)).await {
            Err(error) if error.is_not_found() => Err(user_error(
                format!("{location} does not serve Cluster API"),
                "choose another context, or run `capyard install`",
            )),
            _ => Ok(api),
        }
    }
}
