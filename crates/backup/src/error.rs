//! The errors of a backup, a restore and a move.

use capyard_kube_client::ApiError;

pub(crate) type Result<T> = std::result::Result<T, TransferError>;

/// Why a backup, a restore or a move has failed. A `String` payload names the affected objects.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    /// A request to an API server failed. `operation` completes "cannot …".
    #[error("cannot {operation}")]
    Api { operation: String, source: ApiError },
    /// The destination lacks the CRDs of these kinds.
    #[error("the destination does not serve {0} for Cluster API")]
    KindNotServed(String),
    /// The destination has objects of the same name with different content.
    #[error("the destination already has {0}, with different content")]
    ConflictingObject(String),
    /// The destination already has these Clusters.
    #[error("the destination already manages {0}")]
    AlreadyManaged(String),
    /// The source and the destination have the same `kube-system` UID.
    #[error("the source and the destination are the same cluster")]
    SameCluster,
    /// A machine is being provisioned, or an object is being deleted.
    #[error("cannot move while objects are being provisioned or deleted: {0}")]
    NotConverged(String),
    /// The source's controllers did not report the pause before the timeout.
    #[error("no controller has acknowledged the pause of {0}")]
    NotPaused(String),
    /// The destination pruned or modified fields of these objects.
    #[error("the destination has not stored {0} as it was sent")]
    NotStored(String),
    /// These objects were modified on the source after they were copied.
    #[error("{0} has changed during the move")]
    ChangedDuringMove(String),
    /// The source is the destination of another unfinished move.
    #[error("{0} belongs to an unfinished move from another management cluster")]
    IncomingMove(String),
    /// These Clusters have a controller owner that a move does not include.
    #[error(
        "{0} is controlled by an object that does not move, and would be recreated on the source"
    )]
    ExternallyOwned(String),
    /// A snapshot would be incomplete, because a move or a restore is unfinished.
    #[error("the objects are incomplete, because a move or a restore is not finished")]
    TransferInProgress,
    /// The journal records a different destination.
    #[error("a move to another destination is not finished")]
    OtherDestination,
    /// The move is past the phase in which it can be aborted.
    #[error("the move is committed, and the destination manages the clusters")]
    Committed,
    /// The journal has an unknown format or phase.
    #[error(
        "the move journal, ConfigMap kube-system/capyard-move, has a format that this capyard cannot read"
    )]
    UnknownJournal,
}

impl TransferError {
    /// Returns a function for `map_err`. `operation` completes "cannot …".
    pub(crate) fn from_api(operation: impl Into<String>) -> impl FnOnce(ApiError) -> Self {
        |source| Self::Api {
            operation: operation.into(),
            source,
        }
    }

    /// Returns the action that the user should take.
    pub fn get_fix(&self) -> &'static str {
        match self {
            Self::Api { .. } => "resolve the API error, and run this command again",
            Self::KindNotServed(_) => {
                "install the provider on the destination first; `install --controllers` selects the built-in ones"
            }
            Self::ConflictingObject(_) => {
                "existing objects are never overwritten, so choose an empty destination, such as a new CAPYARD_HOME"
            }
            Self::AlreadyManaged(_) => {
                "choose an empty destination, such as a new CAPYARD_HOME. `restore --only-missing` recreates deleted \
                 objects of a managed cluster"
            }
            Self::SameCluster => "specify another destination",
            Self::NotConverged(_) => "wait until `capyard status` shows each cluster ready",
            Self::NotPaused(_) => "run `capyard doctor` to check that its controller is running",
            Self::NotStored(_) => {
                "install the same or a later version of the provider on the destination"
            }
            Self::ChangedDuringMove(_) => {
                "suspend the client that writes to the object, such as a GitOps tool or an autoscaler, and run `capyard move` again"
            }
            Self::IncomingMove(_) | Self::OtherDestination => {
                "run that `capyard move` again, or cancel the move with --abort"
            }
            Self::ExternallyOwned(_) => {
                "do not move a cluster that kOps or an operator generates; keep it on the generator's management cluster"
            }
            Self::TransferInProgress => {
                "run the interrupted `capyard move` or `capyard restore` again"
            }
            Self::Committed => {
                "run the move again without --abort to finish it; the clusters can then be moved back"
            }
            Self::UnknownJournal => "finish the move with the capyard version that started it",
        }
    }
}
