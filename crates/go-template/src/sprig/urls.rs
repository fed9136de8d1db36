//! sprig's functions for URLs. Unlike the `url` crate, Go accepts relative references and does not
//! normalise hosts, ports or paths.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value::{self, Object, String as Text};
use serde_json::{Map, json};

use super::table::functions;

/// The characters that Go escapes in each component.
const COMMON_ESCAPES: &AsciiSet = &remove_characters(NON_ALPHANUMERIC, b"-_.~$&+,;=");
const USER_ESCAPES: &AsciiSet = COMMON_ESCAPES;
const HOST_ESCAPES: &AsciiSet = &remove_characters(COMMON_ESCAPES, b"!'()*:[]<>\"");
const PATH_ESCAPES: &AsciiSet = &remove_characters(COMMON_ESCAPES, b"/:@");
const FRAGMENT_ESCAPES: &AsciiSet = &remove_characters(PATH_ESCAPES, b"?!()*");

functions! {
    "urlParse" [Text(url)] => parse_url(url)?,
    "urlJoin" [Object(components)] => join_url(components)?,
}

const fn remove_characters(set: &AsciiSet, characters: &[u8]) -> AsciiSet {
    match characters {
        [] => set.union(AsciiSet::EMPTY),
        [first, rest @ ..] => remove_characters(&set.remove(*first), rest),
    }
}

fn parse_url(url: &str) -> Result<Value, String> {
    let (rest, fragment) = url.split_once('#').unwrap_or((url, ""));
    if rest.contains(|character: char| character.is_ascii_control()) {
        return Err("the URL contains a control character".into());
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (scheme, rest) = match rest.split_once(':') {
        Some((scheme, rest)) if is_scheme(scheme) => (scheme, rest),
        Some((before, _)) if !before.contains('/') => {
            return Err("the URL has an invalid scheme".into());
        }
        _ => ("", rest),
    };
    let (opaque, authority, path) = match rest.strip_prefix("//") {
        Some(rest) if !scheme.is_empty() || !rest.starts_with('/') => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            ("", authority, path)
        }
        None if !scheme.is_empty() && !rest.starts_with('/') => (rest, "", ""),
        _ => ("", "", rest),
    };
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    Ok(json!({
        "scheme": scheme.to_ascii_lowercase(),
        "opaque": opaque,
        "userinfo": normalize_user(user)?,
        "host": decode_component(host)?,
        "hostname": decode_component(get_hostname(host)?)?,
        "path": decode_component(path)?,
        "query": query,
        "fragment": decode_component(fragment)?,
    }))
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "+-.".contains(character))
}

/// Returns `host` without its port, and without the brackets of an IPv6 address.
fn get_hostname(host: &str) -> Result<&str, &'static str> {
    let (name, port) = match host.rsplit_once(':') {
        Some(parts) if !host.ends_with(']') => parts,
        _ => (host, ""),
    };
    if !port.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("the URL has an invalid port");
    }
    match name.strip_prefix('[') {
        Some(address) => address.strip_suffix(']'),
        None => Some(name),
    }
    .filter(|name| !name.contains([' ', '\\', '^', '`', '{', '|', '}']))
    .ok_or("the URL has an invalid host")
}

fn decode_component(text: &str) -> Result<String, String> {
    let is_escape = |rest: &str| {
        rest.as_bytes()
            .get(..2)
            .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    };
    if !text.split('%').skip(1).all(is_escape) {
        return Err("the URL has an invalid percent escape".into());
    }
    Ok(percent_decode_str(text).decode_utf8_lossy().into())
}

/// Escapes the name and the password of `user` in Go's canonical form.
fn normalize_user(user: &str) -> Result<String, String> {
    let parts = user
        .splitn(2, ':')
        .map(|part| Ok(utf8_percent_encode(&decode_component(part)?, USER_ESCAPES).to_string()));
    Ok(parts.collect::<Result<Vec<_>, String>>()?.join(":"))
}

fn join_url(components: &Map<String, Value>) -> Result<String, String> {
    let get_component = |name: &str| match components.get(name) {
        None => Ok(""),
        Some(value) => value
            .as_str()
            .ok_or_else(|| format!("{name} is not a string")),
    };
    let encode_component = |name: &str, escapes| {
        get_component(name).map(|text| utf8_percent_encode(text, escapes).to_string())
    };
    let add_delimiters = |prefix: &str, text: &str, suffix: &str| {
        if text.is_empty() {
            String::new()
        } else {
            [prefix, text, suffix].concat()
        }
    };
    let scheme = add_delimiters("", get_component("scheme")?, ":");
    let user = add_delimiters("", &normalize_user(get_component("userinfo")?)?, "@");
    let (host, path) = (
        encode_component("host", HOST_ESCAPES)?,
        encode_component("path", PATH_ESCAPES)?,
    );
    let location = match get_component("opaque")? {
        "" if !host.is_empty() && !path.starts_with('/') => {
            format!("//{user}{host}{}", add_delimiters("/", &path, ""))
        }
        "" if !host.is_empty() || !user.is_empty() || !scheme.is_empty() && !path.is_empty() => {
            format!("//{user}{host}{path}")
        }
        // Without the prefix, the first segment would be read as a scheme.
        "" if path
            .split('/')
            .next()
            .is_some_and(|segment| segment.contains(':')) =>
        {
            format!("./{path}")
        }
        "" => path,
        opaque => opaque.into(),
    };
    let query = add_delimiters("?", get_component("query")?, "");
    let fragment = add_delimiters("#", &encode_component("fragment", FRAGMENT_ESCAPES)?, "");
    Ok([scheme, location, query, fragment].concat())
}
