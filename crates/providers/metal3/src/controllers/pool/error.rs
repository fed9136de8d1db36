//! Why a pool cannot allocate an address to a claim.

use std::fmt;

/// The prefix of an IPClaim's `status.errorMessage` that means exhaustion. It is part of upstream's
/// protocol: an IPClaim has no condition or reason, so upstream's controllers write and match it
/// too.
const EXHAUSTED_MESSAGE_PREFIX: &str = "Exhausted";

/// Returns whether an IPClaim's error `message` encodes `AllocationError::Exhausted`.
pub(crate) fn is_exhaustion_message(message: &str) -> bool {
    message.starts_with(EXHAUSTED_MESSAGE_PREFIX)
}

pub(super) enum AllocationError {
    PoolDeleting,
    /// The requested address is allocated to, or reserved for, another claim.
    AddressInUse(String),
    /// The requested address is not allocatable in any range.
    AddressOutOfRange(String),
    /// No address is free, but a deleted claim is about to release one.
    ReleasePending,
    /// No address is free, and a range is invalid for the given reason.
    InvalidRange(String),
    Exhausted {
        address_count: usize,
    },
}

impl fmt::Display for AllocationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PoolDeleting => f.write_str("the pool is being deleted"),
            Self::AddressInUse(address) => write!(f, "{address} is already allocated or reserved"),
            Self::AddressOutOfRange(address) => {
                write!(f, "{address} is not allocatable in any range of spec.pools")
            }
            // An empty message makes the claim's owner wait instead of reporting an error.
            Self::ReleasePending => Ok(()),
            Self::InvalidRange(message) => f.write_str(message),
            Self::Exhausted { address_count } => {
                write!(
                    f,
                    "{EXHAUSTED_MESSAGE_PREFIX} IP pool: 0 of {address_count} addresses are free"
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recognizes_encoded_exhaustion() {
        let message = AllocationError::Exhausted { address_count: 4 }.to_string();
        assert!(is_exhaustion_message(&message));
    }
}
