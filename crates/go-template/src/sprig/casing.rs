//! sprig's functions for letter case.

use serde_json::Value::String as Text;
use unicode_general_category::{GeneralCategory, get_general_category};

use super::table::functions;

functions! {
    "upper" [Text(text)] => String::from_iter(text.chars().map(to_upper)),
    "lower" [Text(text)] => String::from_iter(text.chars().map(to_lower)),
    "title" [Text(text)] => map_initials(text, is_title_separator, to_upper),
    "untitle" [Text(text)] => map_initials(text, char::is_whitespace, to_lower),
    "swapcase" [Text(text)] =>
        String::from_iter(text.chars().map(|letter| if letter.is_uppercase() { to_lower(letter) } else { to_upper(letter) })),
    "camelcase" [Text(text)] => to_pascal_case(text),
    "snakecase" [Text(text)] => to_delimited_case(text, '_'),
    "kebabcase" [Text(text)] => to_delimited_case(text, '-'),
}

/// Like Go, it keeps a character whose upper case has several characters, such as `ß`.
fn to_upper(character: char) -> char {
    let mut upper = character.to_uppercase();
    upper
        .next()
        .filter(|_| upper.len() == 0)
        .unwrap_or(character)
}

fn to_lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

fn is_title_separator(character: char) -> bool {
    character.is_whitespace()
        || character.is_ascii() && !character.is_alphanumeric() && character != '_'
}

/// Applies `convert` to the first character of `text`, and to each one after a separator.
fn map_initials(text: &str, is_separator: fn(char) -> bool, convert: fn(char) -> char) -> String {
    let previous_characters = [' '].into_iter().chain(text.chars());
    text.chars()
        .zip(previous_characters)
        .map(|(character, previous)| {
            if is_separator(previous) {
                convert(character)
            } else {
                character
            }
        })
        .collect()
}

fn is_connector(character: char) -> bool {
    character == '-' || character == '_' || character.is_whitespace()
}

/// Capitalises each word, lowers the rest of its leading capitals, and removes one connector
/// between two words.
fn to_pascal_case(text: &str) -> String {
    let words = text.trim_start_matches(is_connector);
    let mut output = text[..text.len() - words.len()].to_owned();
    let (mut previous, mut is_in_capitals) = (None, false);
    for character in words.chars() {
        if is_connector(character) {
            output.push(character);
        } else if previous.is_none_or(is_connector) {
            if previous.is_some() {
                output.pop();
            }
            is_in_capitals = character.is_uppercase();
            output.push(to_upper(character));
        } else {
            is_in_capitals &= character.is_uppercase();
            output.push(if is_in_capitals {
                to_lower(character)
            } else {
                character
            });
        }
        previous = Some(character);
    }
    output
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Connector,
    Punctuation,
    Upper,
    Lower,
    Number,
    Other,
}

fn classify_character(character: char) -> Class {
    use GeneralCategory as Category;
    match get_general_category(character) {
        _ if is_connector(character) => Class::Connector,
        Category::UppercaseLetter => Class::Upper,
        Category::LowercaseLetter | Category::TitlecaseLetter | Category::ModifierLetter => {
            Class::Lower
        }
        Category::ClosePunctuation
        | Category::ConnectorPunctuation
        | Category::DashPunctuation
        | Category::FinalPunctuation
        | Category::InitialPunctuation
        | Category::OpenPunctuation
        | Category::OtherPunctuation => Class::Punctuation,
        _ if character.is_numeric() => Class::Number,
        _ => Class::Other,
    }
}

/// Splits `text` into runs of one class. A capital joins the lower-case letters after it, so
/// `HTTPServer` is `HTTP` and `Server`.
fn split_words(text: &str) -> Vec<(Class, String)> {
    let mut words = Vec::<(Class, String)>::new();
    let mut characters = text
        .chars()
        .map(|character| (classify_character(character), character))
        .peekable();
    let mut previous = None;
    while let Some((class, character)) = characters.next() {
        let continues_word = match (previous, class) {
            (Some(Class::Upper), Class::Upper) => {
                !matches!(characters.peek(), Some((Class::Lower, _)))
            }
            (Some(Class::Upper), Class::Lower) => true,
            (Some(Class::Punctuation), Class::Connector) if !character.is_whitespace() => {
                words
                    .last_mut()
                    .into_iter()
                    .for_each(|(_, word)| word.push(character));
                continue;
            }
            _ => previous == Some(class),
        };
        match words.last_mut() {
            Some((_, word)) if continues_word => word.push(character),
            _ => words.push((class, character.into())),
        }
        previous = Some(class);
    }
    words
}

/// Joins the words of `text` in lower case. A number that lower-case letters follow starts a word,
/// as in `http_2xx`. Any other number ends one, as in `bld4_floor`.
fn to_delimited_case(text: &str, delimiter: char) -> String {
    let words = split_words(text);
    let get_class = |index: usize| words.get(index).map(|(class, _)| *class);
    let (mut output, mut is_after_number) = (String::new(), false);
    for (index, (class, word)) in words.iter().enumerate() {
        let needs_delimiter = match (index.checked_sub(1).and_then(get_class), class) {
            (None | Some(Class::Connector | Class::Punctuation), _)
            | (_, Class::Connector | Class::Punctuation) => false,
            (_, Class::Lower | Class::Number) if is_after_number => false,
            (_, Class::Number) => get_class(index + 1) == Some(Class::Lower),
            _ => true,
        };
        is_after_number = *class == Class::Number || is_after_number && *class == Class::Lower;
        output.extend(needs_delimiter.then_some(delimiter));
        output.extend(word.chars().map(|character| {
            if *class == Class::Connector {
                delimiter
            } else {
                to_lower(character)
            }
        }));
    }
    output
}
