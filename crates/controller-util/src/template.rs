//! Go templates in reconcilers.

use aws_lc_rs::digest::{SHA256, digest};
use capyard_go_template::render_template;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::Value;

/// Renders `template` outside the manager's lock, and memoizes the result. The inner error is the
/// template's. The outer error requeues the reconcile until the result is available.
pub fn render_in_background(
    template: &str,
    variables: Value,
    cx: &mut ReconcileContext,
) -> Result<Result<String, String>, ReconcileError> {
    // The key may be logged, and the template may come from a Secret.
    let queue_name = format!(
        "template/{}",
        hex::encode(digest(&SHA256, template.as_bytes()))
    );
    let (key, template) = (format!("{queue_name}/{variables}"), template.to_owned());
    cx.memoize_in_queue(queue_name, key, move || {
        render_template(&template, &variables)
    })
}
