//! CEL with Kubernetes' function libraries. Parsing and evaluation are charged to the work budget
//! of [`capyard_go_template::budget`], and must run inside [`run_with_large_stack`].

mod functions;
mod macros;
mod metering;
mod parse;

use capyard_go_template::budget;
use kube_cel::cel::parser::Expression;

pub use self::functions::{add_function, create_context};
pub use self::metering::measure_value;
pub use self::parse::parse_expression;

/// The cost of parsing one byte of an expression, in budget units.
const PARSE_COST_PER_BYTE: usize = 10;

/// Runs `task` with a 256 MiB stack, because the parser recurses deeply and a stack overflow would
/// abort the process. Only the pages that are used take memory. Returns `None` if `task` panics.
pub fn run_with_large_stack<T: Send>(task: impl FnOnce() -> T + Send) -> Option<T> {
    budget::run_with_stack(256 << 20, || budget::with_shared_budget(task))
}

/// Parses `text`, which may refer to `variables`, into an expression whose evaluation is charged to
/// the budget.
pub fn compile(text: &str, variables: &[&str]) -> Result<Expression, String> {
    budget::start_evaluation();
    budget::charge_cost(text.len().saturating_mul(PARSE_COST_PER_BYTE))?;
    let mut expression = parse_expression(text, variables)?;
    metering::insert_meters(&mut expression);
    Ok(expression)
}
