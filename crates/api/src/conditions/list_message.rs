//! The format of a condition's message that has a heading and a bulleted list.

use std::fmt;

/// Starts each item of a list in a condition's message.
pub(super) const BULLET: &str = "* ";

/// A heading and its items, encoded as `<heading>\n* <item>\n* <item>`.
///
/// This is a stored format, which upstream's controllers also write.
#[derive(Debug, PartialEq)]
pub struct ListMessage {
    /// The text before the first item.
    pub heading: String,
    /// The items, without their bullets. An item may have several lines.
    pub items: Vec<String>,
}

impl ListMessage {
    /// Decodes `message`. Text without a list becomes the heading.
    pub fn decode(message: &str) -> Self {
        let separator = format!("\n{BULLET}");
        let mut parts = message.split(&separator).map(String::from);
        Self {
            heading: parts.next().unwrap_or_default(),
            items: parts.collect(),
        }
    }
}

impl fmt::Display for ListMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.heading)?;
        for item in &self.items {
            write!(f, "\n{BULLET}{item}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_through_text() {
        for items in [
            vec![],
            vec!["first\ncontinued".to_owned(), "second".to_owned()],
        ] {
            let message = ListMessage {
                heading: "Scaling up".into(),
                items,
            };
            assert_eq!(ListMessage::decode(&message.to_string()), message);
        }
    }

    #[test]
    fn decodes_upstream_message() {
        let message = "Scaling up from 1 to 3 replicas is blocked because:\n* etcd is unhealthy";
        assert_eq!(ListMessage::decode(message).items, ["etcd is unhealthy"]);
    }
}
