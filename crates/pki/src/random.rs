//! Random bytes from the operating system, for keys and tokens.

use aws_lc_rs::rand;

use crate::PkiError;

/// Generates `N` cryptographically secure random bytes.
pub fn generate_random_bytes<const N: usize>() -> Result<[u8; N], PkiError> {
    let mut bytes = [0; N];
    rand::fill(&mut bytes).map_err(|_| PkiError::Random)?;
    Ok(bytes)
}
