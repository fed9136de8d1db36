//! API tokens. Each belongs to one project, and is read-only or read-write.

use super::{ApiResult, ErrorResponse, Project};

/// The default read-write token.
pub const TOKEN: &str = "DefaultTokenDefaultTokenDefaultTokenDefaultTokenDefaultToken0123";
/// A second read-write token of the same project.
pub const ROTATED_TOKEN: &str = "RotatedTokenRotatedTokenRotatedTokenRotatedTokenRotatedToken0123";
/// A read-only token of the same project.
pub const READ_ONLY_TOKEN: &str =
    "ReadOnlyTokenReadOnlyTokenReadOnlyTokenReadOnlyTokenReadOnly0123";
/// A read-write token of [`Project::get_other_project`].
pub const OTHER_PROJECT_TOKEN: &str =
    "OtherProjectOtherProjectOtherProjectOtherProjectOtherProject0123";

pub(super) fn authorize(token: &str, method: &str) -> ApiResult<()> {
    match (token, method) {
        (TOKEN | ROTATED_TOKEN, _) | (READ_ONLY_TOKEN, "GET") => Ok(()),
        (READ_ONLY_TOKEN, _) => Err(ErrorResponse(
            403,
            "forbidden",
            "insufficient permissions for this request".into(),
        )),
        _ => Err(ErrorResponse(
            401,
            "unauthorized",
            "unable to authenticate".into(),
        )),
    }
}

impl Project {
    /// A second project, created on first use. IDs are unique across projects.
    pub fn get_other_project(&mut self) -> &mut Project {
        let now = self.now;
        self.other_project.get_or_insert_with(|| {
            Box::new(Project {
                last_id: 6_000_000_000,
                ..Project::new(now)
            })
        })
    }
}
