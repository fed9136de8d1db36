//! The work budget of Go templates and CEL rules.
//!
//! Cost is counted in units and never in time, so an input gives the same result on every host. One
//! unit is one value, or [`BYTES_PER_UNIT`] bytes of text, that an evaluation reads or produces.
//! The budget is thread-local, because the template engine's functions are plain function pointers.

use std::cell::Cell;

use capyard_manifest::compile_go_regex;
use regex::{Regex, RegexBuilder};

/// The number of bytes of text that cost one unit.
pub const BYTES_PER_UNIT: usize = 16;
/// The limit for one render of a template, or one evaluation of a CEL expression.
const EVALUATION_LIMIT: usize = 2_000_000;
/// The limit for all evaluations within [`with_shared_budget`].
const SHARED_LIMIT: usize = 10_000_000;

#[derive(Clone, Copy)]
struct Usage {
    evaluation_cost: usize,
    /// `None` outside [`with_shared_budget`].
    shared_cost: Option<usize>,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { evaluation_cost: 0, shared_cost: None }) };
}

/// Runs `work`, whose evaluations share one budget. A nested call uses the outer budget.
pub fn with_shared_budget<T>(work: impl FnOnce() -> T) -> T {
    /// Ends the scope even if `work` panics, since the thread is reused.
    struct ScopeGuard;

    impl Drop for ScopeGuard {
        fn drop(&mut self) {
            USAGE.update(|usage| Usage {
                shared_cost: None,
                ..usage
            });
        }
    }

    if USAGE.get().shared_cost.is_some() {
        return work();
    }
    USAGE.set(Usage {
        evaluation_cost: 0,
        shared_cost: Some(0),
    });
    let _guard = ScopeGuard;
    work()
}

/// Runs `work` on a new thread with `stack_size` bytes of stack and the caller's budget. `None` if
/// it panics.
pub fn run_with_stack<T: Send>(stack_size: usize, work: impl FnOnce() -> T + Send) -> Option<T> {
    let usage = USAGE.get();
    let (output, usage) = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(stack_size)
            .spawn_scoped(scope, || {
                USAGE.set(usage);
                (work(), USAGE.get())
            });
        thread.ok()?.join().ok()
    })?;
    USAGE.set(usage);
    Some(output)
}

/// Resets the cost of the current evaluation.
pub fn start_evaluation() {
    USAGE.update(|usage| Usage {
        evaluation_cost: 0,
        ..usage
    });
}

/// Adds `cost` to the current evaluation. Fails if a limit is exceeded, by this call or an earlier
/// one.
pub fn charge_cost(cost: usize) -> Result<(), String> {
    let Usage {
        evaluation_cost,
        shared_cost,
    } = USAGE.get();
    // A rejected operation does not run, so it must not consume the budget of the other
    // evaluations.
    let cost = cost.min((EVALUATION_LIMIT + 1).saturating_sub(evaluation_cost));
    let usage = Usage {
        evaluation_cost: evaluation_cost + cost,
        shared_cost: shared_cost.map(|shared| shared + cost),
    };
    USAGE.set(usage);
    if usage.evaluation_cost > EVALUATION_LIMIT {
        Err(format!(
            "the evaluation exceeds its work budget of {EVALUATION_LIMIT} units"
        ))
    } else if is_shared_budget_exhausted() {
        Err(format!(
            "the templates and rules together exceed their work budget of {SHARED_LIMIT} units"
        ))
    } else {
        Ok(())
    }
}

/// Returns whether the evaluations in the current [`with_shared_budget`] scope exceed its limit.
pub fn is_shared_budget_exhausted() -> bool {
    USAGE
        .get()
        .shared_cost
        .is_some_and(|cost| cost > SHARED_LIMIT)
}

/// Compiles `pattern`, and charges for that and for a search of `text_length` bytes. Both grow with
/// the compiled size.
pub fn compile_regex(pattern: &str, text_length: usize) -> Result<Regex, String> {
    const SIZE_CLASSES: [usize; 3] = [8 << 10, 128 << 10, 1 << 20];
    const MAX_SIZE: usize = 10 << 20;
    charge_cost(pattern.len())?;
    let compiled = compile_go_regex(pattern);
    let fits_size_limit = |regex: &Regex, size: usize| {
        RegexBuilder::new(regex.as_str())
            .size_limit(size)
            .build()
            .is_ok()
    };
    let size_class = compiled.as_ref().ok().and_then(|regex| {
        SIZE_CLASSES
            .into_iter()
            .find(|size| fits_size_limit(regex, *size))
    });
    let size = size_class.unwrap_or(MAX_SIZE);
    charge_cost(size / 64 + (size / SIZE_CLASSES[0]).saturating_mul(text_length / BYTES_PER_UNIT))?;
    compiled.map_err(|reason| format!("{pattern:?} is not a valid regular expression: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate_with_cost(cost: usize) -> Result<(), String> {
        start_evaluation();
        charge_cost(cost)
    }

    #[test]
    fn shared_budget_spans_nested_scopes_and_threads_and_ends_with_its_scope() {
        with_shared_budget(|| {
            for _ in 0..SHARED_LIMIT / EVALUATION_LIMIT {
                let result = run_with_stack(1 << 20, || {
                    with_shared_budget(|| evaluate_with_cost(EVALUATION_LIMIT))
                });
                assert_eq!(result, Some(Ok(())));
            }
            assert!(evaluate_with_cost(1).unwrap_err().contains("together"));
        });
        assert_eq!(evaluate_with_cost(EVALUATION_LIMIT), Ok(()));
        assert!(evaluate_with_cost(usize::MAX).is_err());
    }
}
