//! sprig's random functions, made deterministic.
//!
//! A patch whose output changed between renders would replace its machines on every reconcile. The
//! values are therefore derived from a seed. The seed is not secret, so they are not either. A change
//! to the derivation replaces the machines of every cluster that uses it.

use std::cell::Cell;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value::String as Text;

use super::numbers::to_integer;
use super::table::functions;

thread_local! {
    static STATE: Cell<[u8; 32]> = const { Cell::new([0; 32]) };
}

functions! {
    "randInt" [min, max] => match (to_integer(min), to_integer(max)) {
        (min, max) if min < max => min.wrapping_add_unsigned(generate_number(max.abs_diff(min))),
        _ => Err("the maximum is not greater than the minimum")?,
    },
    "shuffle" [Text(text)] => {
        let mut characters = Vec::from_iter(text.chars());
        for index in 1..characters.len() {
            characters.swap(index, generate_number(index as u64 + 1) as usize);
        }
        String::from_iter(characters)
    },
}

/// Starts the sequence that `seed` determines.
pub(super) fn set_seed(seed: &str) {
    set_state(seed.as_bytes());
}

/// Returns the next 16 bytes of the sequence.
pub(super) fn generate_bytes() -> [u8; 16] {
    set_state(&STATE.get());
    let state = STATE.get();
    std::array::from_fn(|index| state[index])
}

fn set_state(input: &[u8]) {
    STATE.set(
        digest(&SHA256, input)
            .as_ref()
            .try_into()
            .unwrap_or_default(),
    );
}

/// Returns a number below `limit`, which must be positive.
fn generate_number(limit: u64) -> u64 {
    (u128::from_be_bytes(generate_bytes()) % u128::from(limit)) as u64
}
