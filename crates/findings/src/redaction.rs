//! Makes untrusted text safe to display.

use std::sync::LazyLock;

use regex::Regex;

const SECRET_PATTERN: &str = r#"(?x)
    # A bootstrap token, or a long base64 string.
    \b[a-z0-9]{6}\.[a-z0-9]{16}\b | [A-Za-z0-9+/=]{60,}
    # A URL's user information.
  | (?<scheme>://)[^/\s@]+(?<at>@)
    # The value of an assignment, a JSON or YAML key, an HTTP authorization or a flag.
  | (?<name>
        (?i:token|pass|secret|key)\w*(?:\\?["'])?\ ?[=:]\ ?
      | (?i:bearer|basic|\ -u|--(?:user|\S*token|\S*password|\S*key))\x20
    )
    (?:"(?:[^"\\\n]|\\.)*"\S* | '[^'\n]*'\S* | \S+)
    # The input of chpasswd.
  | \S+(?<pipe>\ *\|\ *(?:sudo\ )?chpasswd)"#;

/// Replaces likely tokens, keys and passwords in external text, such as a command's output.
pub fn redact_secrets(text: &str) -> String {
    static SECRET: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(SECRET_PATTERN).ok());
    SECRET
        .as_ref()
        .map(|secret| {
            secret
                .replace_all(text, "${scheme}${name}<hidden>${at}${pipe}")
                .into()
        })
        .unwrap_or_default()
}

/// Replaces control characters with U+FFFD, so that a terminal does not interpret them.
///
/// A tab becomes a space, so that column widths stay correct, and CRLF becomes LF.
pub fn to_printable(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\t', " ");
    text.replace(
        |character: char| character.is_control() && character != '\n',
        "\u{fffd}",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_whitespace_and_replaces_other_control_characters() {
        assert_eq!(
            to_printable("a\tb\r\nc\rd\x1b[2J"),
            "a b\nc\u{fffd}d\u{fffd}[2J"
        );
    }

    #[test]
    fn redacts_common_secret_formats() {
        let inputs = [
            "AWS_SECRET_ACCESS_KEY=hunter2",
            "tailscale up --authkey=hunter2",
            "curl -u me:hunter2 a",
            "password: hunter2",
            "echo root:hunter2 | chpasswd",
            "Authorization: Basic hunter2",
            "join --token hunter2",
            "https://me:hunter2@a",
            r#"{"password":"hunter2"}"#,
            r#"{"apiToken": "two words hunter2"}"#,
            r#"body="{\"secret\":\"hunter2\"}""#,
            "{'passwd': 'two words hunter2'}",
        ];
        for input in inputs {
            let output = redact_secrets(input);
            assert!(
                output.contains("<hidden>") && !output.contains("hunter2"),
                "{output}"
            );
        }
    }

    #[test]
    fn keeps_text_that_only_mentions_secret() {
        assert_eq!(
            redact_secrets("Secret demo-ca does not exist"),
            "Secret demo-ca does not exist"
        );
    }
}
