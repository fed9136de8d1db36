//! API keys, and the redirects and authorization checks that precede routing.

use serde_json::{Value, json};

use super::region::{ErrorResponse, Form, Region, get_field};

/// An administrator's key. That user owns every allocated machine.
pub const KEY: &str = "consumer:token:s3cr&t";
/// A second key of the same user.
pub const ROTATED_KEY: &str = "consumer:rotated:secret";
/// The key of another user, who is no administrator.
pub const OTHER_USER_KEY: &str = "consumer:other-user:secret";
/// An administrator's key for [`Region::get_other_region`].
pub const OTHER_REGION_KEY: &str = "consumer:other-region:secret";

impl Region {
    /// A second region without machines, created on first use.
    pub fn get_other_region(&mut self) -> &mut Region {
        let now = self.now;
        self.other_region.get_or_insert_with(|| {
            let mut region = Region::new(now);
            region.machines.clear();
            Box::new(region)
        })
    }

    /// The `Location` for `path`. With TLS enabled, the HTTP port serves only `machines`, for
    /// enlistment.
    pub fn get_redirect(&self, path: &str) -> Option<String> {
        self.tls_endpoint
            .filter(|_| !path.starts_with("machines"))
            .map(|url| format!("{url}/api/2.0/{path}"))
    }

    pub(super) fn route_as(
        &mut self,
        key: &str,
        method: &str,
        path: &str,
        form: &Form,
    ) -> Result<Value, ErrorResponse> {
        if self.get_redirect(path).is_some() {
            return Err((301, "<html>301 Moved Permanently</html>".into()));
        }
        match key {
            OTHER_REGION_KEY => self.get_other_region().route_as(KEY, method, path, form),
            KEY | ROTATED_KEY | OTHER_USER_KEY
                if path == "users/" && get_field(form, "op") == Some("whoami") =>
            {
                Ok(json!({ "is_superuser": key != OTHER_USER_KEY }))
            }
            KEY | ROTATED_KEY => self.route_request(method, path, form),
            OTHER_USER_KEY => self.route_as_other_user(method, path, form),
            _ => Err((401, "Authorization Error: Invalid API key.".into())),
        }
    }

    /// A list omits the machines of other users. Allocation is the only change that is modelled for
    /// this user.
    fn route_as_other_user(
        &mut self,
        method: &str,
        path: &str,
        form: &Form,
    ) -> Result<Value, ErrorResponse> {
        let forbidden = Err((403, "Forbidden".into()));
        if method != "GET" && get_field(form, "op") != Some("allocate") {
            return forbidden;
        }
        let is_owned = |machine: &Value| machine["owner"].is_string();
        match self.route_request(method, path, form)? {
            Value::Array(items) => Ok(items.into_iter().filter(|item| !is_owned(item)).collect()),
            machine if method == "GET" && is_owned(&machine) => forbidden,
            reply => Ok(reply),
        }
    }
}
