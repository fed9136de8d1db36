//! sprig's functions for slash-separated paths. The `os` forms have Linux's behaviour on every host.

use serde_json::Value::String as Text;

use super::table::functions;

functions! {
    "base" | "osBase" [Text(path)] => match split_path(path.trim_end_matches('/')) {
        _ if path.is_empty() => ".",
        (_, "") => "/",
        (_, name) => name,
    },
    "dir" | "osDir" [Text(path)] => clean_path(split_path(path).0),
    "clean" | "osClean" [Text(path)] => clean_path(path),
    "ext" | "osExt" [Text(path)] => {
        let (_, name) = split_path(path);
        name.rfind('.').map_or("", |dot| &name[dot..])
    },
    "isAbs" | "osIsAbs" [Text(path)] => path.starts_with('/'),
}

/// Splits `path` after its last slash.
fn split_path(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

/// Returns the shortest path that is lexically equivalent to `path`.
fn clean_path(path: &str) -> String {
    let is_absolute = path.starts_with('/');
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." if is_absolute || segments.last().is_some_and(|last| *last != "..") => {
                segments.pop();
            }
            _ => segments.push(segment),
        }
    }
    match segments.join("/") {
        relative if is_absolute => format!("/{relative}"),
        relative if relative.is_empty() => ".".into(),
        relative => relative,
    }
}
