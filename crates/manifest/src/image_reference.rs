//! The syntax of OCI image references.

use std::sync::LazyLock;

use regex::Regex;

const MAX_NAME_LENGTH: usize = 255;

/// Returns whether `text` has the form `[registry[:port]/]path[:tag][@digest]`.
pub fn is_image_reference(text: &str) -> bool {
    const GRAMMAR: &str = r"(?x-u) ^
        (?<name>
            (?: (?: [[:alnum:]]+ (?: (?: \. | -+ ) [[:alnum:]]+ )* | \[ [[:xdigit:]:]+ \] ) (?: : \d+ )? / )?
            [a-z0-9]+ (?: (?: [._/] | __ | -+ ) [a-z0-9]+ )*
        )
        (?: : \w [\w.-]{0,127} )?
        (?: @ [a-z][a-z0-9]* : [[:xdigit:]]{32,} )? $";
    static REFERENCE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(GRAMMAR).ok());
    let captures = REFERENCE
        .as_ref()
        .and_then(|reference| reference.captures(text));
    captures.is_some_and(|captures| captures["name"].len() <= MAX_NAME_LENGTH)
}

/// Returns whether `text` is a valid prefix of image references, such as `registry.k8s.io`.
pub fn is_image_repository(text: &str) -> bool {
    is_image_reference(&format!("{text}/image"))
}

/// Returns whether `text` is valid after the colon of an image reference.
pub fn is_image_tag(text: &str) -> bool {
    !text.contains(['/', '@']) && is_image_reference(&format!("image:{text}"))
}
