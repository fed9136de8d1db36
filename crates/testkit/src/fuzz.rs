//! Seeded mutation of text and JSON, for fuzz tests.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::{Value, json};

/// Tokens that are significant to at least one of the parsers under test.
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "\n", "\r\n", "\t", " ", "  ", "---\n", "...\n", "- ", ": ", "? ", "#", "|", ">-", "|+9", "&a ", "*a", "<<: *a", "!!str ", "!!binary ",
    "[", "]", "{", "}", "(", ")", ",", "'", "\"", "\\", "\\u", "`", "~", "null", "true", "%YAML 1.2\n",
    "${", "$$", "${A}", "${A:=", "${A:-", "${#A}", "${A^^}", "${A:1:-1}", "${A:9}", "${A/a/", "${A//", "${A##*", "${A%%", "export ", "=",
    "{{", "}}", "{{-", "{{ . }}", "{{ if ", "{{ else }}", "{{ end }}", "{{ range ", "{{ with ", "{{ define \"a\" }}", "{{ template \"a\" . }}",
    "{{ $a := ", " | ", " | indent ", " | trunc ", " | substr ", " | toYaml", " | b64dec", " | default ", "index ", "printf ", "%9999999d",
    "repeat ", "until ", "div ", "mod ", "mul ", "slice ", "len ", ".builtin.cluster.name",
    "self", "oldSelf", ".all(a, ", ".map(a, ", " && ", " ? ", "!", " == ", ".matches(", "/", "/-", "/0", "~1", "$patch: delete\n",
    "::", "%eth0", "fe80::1", "0.0.0.0", "255.255.255.255", "/33", "/128", ":65536", "://", "@", "..", ".", "-", "+", "v", "h", "%",
    "0", "-1", "0x", "0o7", "1e999", ".nan", "2147483647", "-2147483648", "9223372036854775807", "99999999999999999999",
    "\0", "\x1b[2J", "é", "İ", "\u{a0}", "\u{feff}", "\u{202e}", "\u{2028}", "🦀",
];

const MAX_REPORTED_SEED_COUNT: usize = 10;

/// A deterministic input mutator. The field is its random number generator.
pub struct Fuzzer(pub fastrand::Rng);

/// Runs `run_case` once for each seed in `0..seed_count`, and fails if a case panics.
///
/// `CAPYARD_SEEDS` overrides `seed_count`, and `CAPYARD_SEED` selects a single seed.
#[track_caller]
pub fn run_seeds(seed_count: u64, mut run_case: impl FnMut(&mut Fuzzer)) {
    run_counted_seeds(seed_count, seed_count, |fuzzer| {
        run_case(fuzzer);
        true
    });
}

/// Like `run_seeds`, but `run_case` returns whether it reached its assertions, and at least
/// `min_reached_count` cases must do so.
///
/// If the environment overrides the seeds, the minimum is scaled to their number and rounded down.
#[track_caller]
pub fn run_counted_seeds(
    seed_count: u64,
    min_reached_count: u64,
    mut run_case: impl FnMut(&mut Fuzzer) -> bool,
) {
    let read_variable = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().unwrap())
    };
    let seed_range = match read_variable("CAPYARD_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..read_variable("CAPYARD_SEEDS").unwrap_or(seed_count),
    };
    let case_count = seed_range.end - seed_range.start;
    let mut reached_count = 0;
    let mut failed_seeds = Vec::new();
    for seed in seed_range {
        match catch_unwind(AssertUnwindSafe(|| run_case(&mut Fuzzer::new(seed)))) {
            Ok(has_reached_assertions) => reached_count += u64::from(has_reached_assertions),
            Err(_) => failed_seeds.push(seed),
        }
        if failed_seeds.len() == MAX_REPORTED_SEED_COUNT {
            break;
        }
    }
    assert!(
        failed_seeds.is_empty(),
        "seeds {failed_seeds:?} failed; set CAPYARD_SEED to replay one"
    );
    let expected_count = min_reached_count * case_count / seed_count;
    assert!(
        reached_count >= expected_count,
        "{reached_count} of {case_count} cases reached their assertions; expected at least {expected_count}"
    );
}

impl Fuzzer {
    /// Creates a mutator whose output depends only on `seed`.
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// Returns a random element of `choices`.
    pub fn choose_element<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.0.usize(..choices.len())]
    }

    /// Returns `text` after one to three random insertions, deletions or replacements.
    pub fn mutate_text(&mut self, text: &str) -> String {
        let mut text = text.to_owned();
        for _ in 0..self.0.u8(1..4) {
            let start = text.floor_char_boundary(self.0.usize(..=text.len()));
            let end = text.floor_char_boundary(start + self.0.usize(..40));
            let token = *self.choose_element(TOKENS);
            let substring = text[start..end].to_owned();
            match self.0.u8(..32) {
                0 => text.truncate(start),
                // Deep nesting, to overflow the stack of a recursive parser.
                1 => text.insert_str(start, &token.repeat(self.0.usize(..20_000))),
                2..6 => text.insert_str(
                    text.floor_char_boundary(self.0.usize(..=text.len())),
                    &substring,
                ),
                6..10 => text.replace_range(start..end, ""),
                10..16 => text.replace_range(start..end, token),
                _ => text.insert_str(start, token),
            }
        }
        text
    }

    /// Mutates one node of `root`. A string usually stays a string, so that it passes schema
    /// validation and reaches its field's parser.
    pub fn mutate_json(&mut self, root: &mut Value) {
        let pointer = self.choose_element(&list_pointers(root, "")).clone();
        let other = root
            .pointer(self.choose_element::<String>(&list_pointers(root, "")))
            .cloned()
            .unwrap();
        let node = root.pointer_mut(&pointer).unwrap();
        let edge_values = [
            json!(null),
            json!(""),
            json!([]),
            json!({}),
            json!([null]),
            json!([{}]),
            json!(false),
            json!(0.5),
        ];
        let numbers = [
            0,
            -1,
            1,
            65_536,
            i32::MAX.into(),
            i32::MIN.into(),
            i64::MAX,
            i64::MIN,
        ];
        match (self.0.u8(..8), node) {
            (..6, Value::String(text)) => *text = self.mutate_text(text),
            (..6, node @ Value::Number(_)) => *node = (*self.choose_element(&numbers)).into(),
            (..6, Value::Bool(flag)) => *flag = !*flag,
            (..6, Value::Object(fields)) => fields.retain(|_, _| self.0.u8(..4) > 0),
            (..6, Value::Array(items)) => items.extend(items.clone()),
            (6, node) => *node = other,
            (_, node) => *node = self.choose_element(&edge_values).clone(),
        }
    }

    /// Mutates `text` as JSON in 7 of 8 calls if it is valid JSON, and otherwise as text.
    pub fn mutate_response(&mut self, text: &str) -> String {
        match serde_json::from_str(text) {
            Ok(mut value) if self.0.u8(..8) > 0 => {
                self.mutate_json(&mut value);
                value.to_string()
            }
            _ => self.mutate_text(text),
        }
    }
}

/// Returns the JSON pointer of `value`, which is `prefix`, and those of all its descendants.
fn list_pointers(value: &Value, prefix: &str) -> Vec<String> {
    let list_child_pointers = |segment: String, child| {
        list_pointers(
            child,
            &format!("{prefix}/{}", segment.replace('~', "~0").replace('/', "~1")),
        )
    };
    let fields = value
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(|(name, child)| list_child_pointers(name.clone(), child));
    let items = value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .flat_map(|(index, child)| list_child_pointers(index.to_string(), child));
    fields.chain(items).chain([prefix.to_owned()]).collect()
}
