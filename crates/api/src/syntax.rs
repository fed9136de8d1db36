//! Validates the syntax of Kubernetes names, label keys and label values.

/// Returns whether `text` is an RFC 1123 subdomain, as most object names must be.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253
        && text
            .split('.')
            .all(|part| is_alphanumeric_token(part, "-") && !part.contains(char::is_uppercase))
}

/// Returns whether `text` is an RFC 1123 label, as a namespace name must be.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_dns_subdomain(text)
}

/// Returns whether `text` is a valid label value. The empty string is one.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || text.len() <= 63 && is_alphanumeric_token(text, "-_.")
}

/// Returns whether `text` is a valid key for a label, an annotation or a taint.
pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text
        .split_once('/')
        .map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// Returns whether `text` is alphanumeric at both ends, and otherwise alphanumeric or in
/// `separators`.
fn is_alphanumeric_token(text: &str, separators: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text
            .chars()
            .all(|character| is_alphanumeric(character) || separators.contains(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES: [&str; 6] = ["a-1", "a.b", "A_b", "example.com/A", "", "a-"];

    fn filter_samples(is_valid: fn(&str) -> bool) -> Vec<&'static str> {
        SAMPLES
            .into_iter()
            .filter(|sample| is_valid(sample))
            .collect()
    }

    #[test]
    fn validates_dns_labels() {
        assert_eq!(filter_samples(is_dns_label), ["a-1"]);
    }

    #[test]
    fn validates_dns_subdomains() {
        assert_eq!(filter_samples(is_dns_subdomain), ["a-1", "a.b"]);
    }

    #[test]
    fn validates_label_values() {
        assert_eq!(filter_samples(is_label_value), ["a-1", "a.b", "A_b", ""]);
    }

    #[test]
    fn validates_label_keys() {
        assert_eq!(
            filter_samples(is_label_key),
            ["a-1", "a.b", "A_b", "example.com/A"]
        );
    }
}
