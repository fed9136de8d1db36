//! Validates the `format` keyword of strings. As in Kubernetes, an unknown format accepts any
//! string.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::conversion::parse_duration_nanoseconds;
use capyard_api::syntax::{is_dns_label, is_dns_subdomain};

const ISBN_HELP: &str = "check the number's length and its check digit";

/// If `text` does not match `format`, returns a description of the format and a help message.
pub(super) fn validate_format(format: &str, text: &str) -> Option<(&'static str, &'static str)> {
    // Kubernetes ignores the hyphens in a format's name.
    let (is_valid, description, help) = match format.replace('-', "").as_str() {
        "datetime" => (
            text.parse::<jiff::Timestamp>().is_ok(),
            "an RFC 3339 timestamp",
            "use the format 2030-01-31T12:00:00Z",
        ),
        "date" => (
            jiff::civil::Date::strptime("%Y-%m-%d", text).is_ok(),
            "a date",
            "use the format 2030-01-31",
        ),
        "byte" => (
            BASE64_STANDARD
                .decode(text.replace(['\r', '\n'], ""))
                .is_ok(),
            "base64",
            "encode the value with `base64 -w0`; in a Secret, stringData takes plain text",
        ),
        "ipv4" => (
            text.parse::<Ipv4Addr>().is_ok(),
            "an IPv4 address",
            "use the format 10.0.0.1",
        ),
        "ipv6" => (
            text.parse::<Ipv6Addr>().is_ok(),
            "an IPv6 address",
            "use the format fd00::1",
        ),
        "cidr" => (is_cidr(text), "a CIDR block", "use the format 10.0.0.0/16"),
        "hostname" => (
            is_dns_subdomain(&text.to_lowercase()),
            "a host name",
            "use the format api.example.com",
        ),
        "uri" => (
            text.starts_with('/') || text.contains(':'),
            "a URI",
            "use the format https://example.com/path",
        ),
        "duration" => (
            parse_duration_format(text).is_some(),
            "a duration",
            "write it with units, as 90s, 10m or 1h30m",
        ),
        "email" => (
            text.trim_matches('@').contains('@'),
            "an email address",
            "use the format name@example.com",
        ),
        "uuid" => (
            is_uuid(text, None),
            "a UUID",
            "write the UUID's 32 hexadecimal digits",
        ),
        "uuid3" => (
            is_uuid(text, Some('3')),
            "a version 3 UUID",
            "generate one with `uuidgen --md5`",
        ),
        "uuid4" => (
            is_uuid(text, Some('4')),
            "a version 4 UUID",
            "generate one with `uuidgen --random`",
        ),
        "uuid5" => (
            is_uuid(text, Some('5')),
            "a version 5 UUID",
            "generate one with `uuidgen --sha1`",
        ),
        "mac" => (
            [12, 16, 40]
                .into_iter()
                .any(|digit_count| is_hex(&text.replace([':', '-', '.'], ""), digit_count)),
            "a MAC address",
            "use the format 02:00:00:00:00:01",
        ),
        "k8sshortname" => (
            is_dns_label(text),
            "a short Kubernetes name",
            "use at most 63 lower-case letters, digits and inner hyphens",
        ),
        "k8slongname" => (
            is_dns_subdomain(text),
            "a long Kubernetes name",
            "use at most 253 lower-case letters, digits, and inner hyphens and dots",
        ),
        "bsonobjectid" => (
            is_hex(text, 24),
            "a BSON object ID",
            "write the ID's 24 hexadecimal digits",
        ),
        "hexcolor" => (
            [3, 6]
                .into_iter()
                .any(|digit_count| is_hex(text.strip_prefix('#').unwrap_or(text), digit_count)),
            "a hexadecimal colour",
            "use the format #ff8000",
        ),
        "rgbcolor" => (
            is_rgb_color(text),
            "an RGB colour",
            "use the format rgb(255, 128, 0)",
        ),
        "isbn" => (is_isbn10(text) || is_isbn13(text), "an ISBN", ISBN_HELP),
        "isbn10" => (is_isbn10(text), "a 10-digit ISBN", ISBN_HELP),
        "isbn13" => (is_isbn13(text), "a 13-digit ISBN", ISBN_HELP),
        "creditcard" => (
            is_card_number(text),
            "a credit card number",
            "check the number's length and digits",
        ),
        "ssn" => (
            is_social_security_number(text),
            "a US social security number",
            "use the format 123-45-6789",
        ),
        _ => return None,
    };
    (!is_valid).then_some((description, help))
}

/// Parses a string of the format `duration` into nanoseconds. Besides Go's syntax, Kubernetes
/// accepts any text that has whole numbers with units, such as `1 week 2d`.
pub fn parse_duration_format(text: &str) -> Option<i64> {
    const SECOND: i64 = 1_000_000_000;
    /// The abbreviations of each unit, the prefix of its name, and its length.
    const UNITS: [(&[&str], &str, i64); 8] = [
        (&["ns"], "nano", 1),
        (&["us", "µs"], "micro", 1_000),
        (&["ms"], "milli", 1_000_000),
        (&["s"], "sec", SECOND),
        (&["m"], "min", 60 * SECOND),
        (&["h", "hr"], "hour", 3600 * SECOND),
        (&["d"], "day", 24 * 3600 * SECOND),
        (&["w", "wk"], "week", 7 * 24 * 3600 * SECOND),
    ];
    parse_duration_nanoseconds(text).or_else(|| {
        let numbers = text
            .split(|character: char| !character.is_ascii_digit())
            .filter(|number| !number.is_empty());
        let suffixes = text
            .split(|character: char| character.is_ascii_digit())
            .skip(1)
            .filter(|suffix| !suffix.is_empty());
        let parse_term = |(number, suffix): (&str, &str)| {
            let unit = suffix
                .trim_start()
                .split(|character: char| !character.is_alphabetic())
                .next()?
                .to_ascii_lowercase();
            let (.., length) = UNITS.iter().find(|(abbreviations, prefix, _)| {
                abbreviations.contains(&unit.as_str()) || unit.starts_with(prefix)
            })?;
            Some(number.parse::<i64>().ok()?.saturating_mul(*length))
        };
        numbers
            .zip(suffixes)
            .filter_map(parse_term)
            .reduce(i64::saturating_add)
    })
}

fn is_cidr(text: &str) -> bool {
    let parts = text.split_once('/').and_then(|(address, prefix_length)| {
        address.parse().ok().zip(prefix_length.parse::<u8>().ok())
    });
    matches!(
        parts,
        Some((IpAddr::V4(_), ..=32) | (IpAddr::V6(_), ..=128))
    )
}

fn is_hex(text: &str, digit_count: usize) -> bool {
    text.len() == digit_count && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Each of the four hyphens is optional. Versions 4 and 5 also need the RFC 4122 variant.
fn is_uuid(text: &str, version: Option<char>) -> bool {
    let mut rest = Some(text);
    for length in [8, 4, 4, 4] {
        let tail = rest.and_then(|rest| {
            rest.get(length..)
                .filter(|_| is_hex(&rest[..length], length))
        });
        rest = tail.map(|tail| tail.strip_prefix('-').unwrap_or(tail));
    }
    let digits = text.replace('-', "").to_ascii_lowercase();
    rest.is_some_and(|rest| is_hex(rest, 12))
        && version.is_none_or(|version| {
            digits[12..].starts_with(version)
                && (version == '3' || digits[16..].starts_with(['8', '9', 'a', 'b']))
        })
}

fn is_rgb_color(text: &str) -> bool {
    let is_channel = |channel: &str| {
        channel
            .parse::<u8>()
            .is_ok_and(|value| value.to_string() == channel)
    };
    let channels = text
        .strip_prefix("rgb(")
        .and_then(|rest| rest.strip_suffix(')'));
    channels.is_some_and(|channels| {
        channels.split(',').count() == 3 && channels.split(',').map(str::trim_ascii).all(is_channel)
    })
}

/// Returns the sum of the ISBN's digits times their weights, if it has `digit_count` digits.
fn sum_isbn_digits(text: &str, digit_count: u32, get_weight: fn(u32) -> u32) -> Option<u32> {
    let digits = text.replace(
        |character: char| character == '-' || character.is_ascii_whitespace(),
        "",
    );
    if digits.len() != digit_count as usize {
        return None;
    }
    let weigh_digit = |(digit, position): (char, u32)| match (digit, position, digit_count) {
        ('X', 10, 10) => Some(10 * get_weight(position)),
        _ => Some(digit.to_digit(10)? * get_weight(position)),
    };
    digits.chars().zip(1..).map(weigh_digit).sum()
}

fn is_isbn10(text: &str) -> bool {
    sum_isbn_digits(text, 10, |position| position).is_some_and(|sum| sum.is_multiple_of(11))
}

fn is_isbn13(text: &str) -> bool {
    sum_isbn_digits(text, 13, |position| 3 - position % 2 * 2)
        .is_some_and(|sum| sum.is_multiple_of(10))
}

/// Checks the issuer's prefix, the length and the Luhn checksum. Other characters are ignored.
fn is_card_number(text: &str) -> bool {
    let digits = Vec::from_iter(text.chars().filter_map(|character| character.to_digit(10)));
    let is_known_issuer = matches!(
        (digits.as_slice(), digits.len()),
        ([4, ..], 13 | 16)
            | (
                [5, 1..=5, ..] | [6, 0, 1, 1, ..] | [6, 5, ..] | [3, 5, ..],
                16
            )
            | ([3, 4 | 7, ..] | [2, 1, 3, 1, ..] | [1, 8, 0, 0, ..], 15)
            | ([3, 0, 0..=5, ..] | [3, 6 | 8, ..], 14)
    );
    let products = digits
        .iter()
        .rev()
        .zip([1, 2].into_iter().cycle())
        .map(|(digit, weight)| digit * weight);
    is_known_issuer
        && products
            .map(|product| product / 10 + product % 10)
            .sum::<u32>()
            .is_multiple_of(10)
}

fn is_social_security_number(text: &str) -> bool {
    let groups = text.split(['-', ' ']);
    groups.clone().map(str::len).eq([3, 2, 4])
        && groups
            .flat_map(str::bytes)
            .all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each format, with valid strings and invalid strings.
    const EXAMPLES: [(&str, &[&str], &[&str]); 17] = [
        (
            "bsonobjectid",
            &["507f1f77bcf86cd799439011"],
            &["507f1f77bcf86cd79943901"],
        ),
        (
            "creditcard",
            &["4111-1111-1111-1111", "378282246310005"],
            &["4111-1111-1111-1112", "9999999999999995"],
        ),
        ("datetime", &["2014-12-15T19:30:20.000Z"], &["2014-12-15"]),
        (
            "duration",
            &["1h30m", "22 ns", "3 Weeks"],
            &["300", "1 year"],
        ),
        ("hexcolor", &["#FFFFFF", "abc"], &["#ffff", "#ggg"]),
        (
            "isbn",
            &["0321751043", "978-0321751041"],
            &["0321751044", ""],
        ),
        ("isbn10", &["0-8044-2957-X"], &["978-0321751041"]),
        (
            "isbn13",
            &["978 0321751041"],
            &["978-0321751042", "0321751043"],
        ),
        ("k8s-long-name", &["a.b-c"], &["a..b", "A"]),
        ("k8s-short-name", &["a-1"], &["a.b", "-a"]),
        (
            "mac",
            &["02:00:00:00:00:01", "0200.5e10.0000.0001"],
            &["02:00:00:00:00"],
        ),
        (
            "rgbcolor",
            &["rgb(255, 0,10)"],
            &["rgb(256,0,0)", "rgb(01,0,0)", "rgb(0,0)"],
        ),
        ("ssn", &["111-11-1111", "111 11 1111"], &["111111111"]),
        (
            "uuid",
            &["A8098C1AF86E11DABD1A00112444BE1E"],
            &["a-8098c1af86e11dabd1a00112444be1e", "aéééé"],
        ),
        (
            "uuid3",
            &["bcd02e22-68f0-3046-a512-327cca9def8f"],
            &["025b0d74-00a2-4048-bf57-227c5111bb34"],
        ),
        (
            "uuid4",
            &["025b0d74-00a2-4048-bf57-227c5111bb34"],
            &["025b0d74-00a2-4048-7f57-227c5111bb34"],
        ),
        (
            "uuid5",
            &["886313e1-3b8a-5372-9b90-0c9aee199e5d"],
            &["886313e1"],
        ),
    ];

    #[test]
    fn accepts_valid_strings() {
        for (format, texts, _) in EXAMPLES {
            for text in texts {
                assert_eq!(validate_format(format, text), None, "{format}: {text}");
            }
        }
    }

    #[test]
    fn rejects_invalid_strings() {
        for (format, _, texts) in EXAMPLES {
            for text in texts {
                assert!(validate_format(format, text).is_some(), "{format}: {text}");
            }
        }
    }

    #[test]
    fn sums_the_terms_of_a_duration() {
        assert_eq!(
            parse_duration_format("1 day, 10 seconds"),
            Some(86_410_000_000_000)
        );
    }
}
