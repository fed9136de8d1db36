//! The controllers of KubeadmConfig and KubeadmControlPlane.

mod bootstrap;
mod control_plane;

pub(crate) use self::bootstrap::KubeadmConfigReconciler;
pub(crate) use self::control_plane::{Kubeadm, list_components};
