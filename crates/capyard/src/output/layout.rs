//! Lays text out in tables and wrapped columns.

use console::{Alignment, Term, measure_text_width, pad_str};
use textwrap::{Options, WordSeparator, WordSplitter};

/// The width of output that does not go to a terminal.
const DEFAULT_WIDTH: usize = 80;
const MIN_WIDTH: usize = 40;
const MAX_WIDTH: usize = 160;
const COLUMN_GAP: usize = 3;
/// A label that leaves fewer columns than this does not widen the label column.
const MIN_TEXT_WIDTH: usize = 32;
/// Text that needs several lines is wrapped beside its label only if it has at least this many
/// columns.
const MIN_WRAPPED_TEXT_WIDTH: usize = 56;
/// The indentation of text below its label, relative to the end of the margin.
const HANGING_INDENT: usize = 4;

/// Aligns the columns of `rows`. Cells may contain ANSI styles.
pub(crate) fn format_table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| measure_text_width(&row[column]))
            .max()
            .unwrap_or(0)
    });
    let format_row = |row: &[String; N]| {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| pad_text(cell, width + COLUMN_GAP))
            .collect();
        cells.concat().trim_end().to_owned()
    };
    rows.iter().map(format_row).collect::<Vec<_>>().join("\n")
}

/// Returns the number of columns for text that is written to `stream`. It is 80 for a pipe or a
/// file.
pub(crate) fn get_output_width(stream: &Term) -> usize {
    match stream.size_checked() {
        Some((_, column_count)) if stream.is_term() => {
            usize::from(column_count).clamp(MIN_WIDTH, MAX_WIDTH) - 1
        }
        _ => DEFAULT_WIDTH,
    }
}

/// Wraps `text` to `width` columns. It breaks only at spaces, so that a name or a flag can still be
/// copied.
pub(crate) fn wrap_text(
    text: &str,
    first_indent: &str,
    continuation_indent: &str,
    width: usize,
) -> String {
    let options = Options::new(width)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false)
        .subsequent_indent(continuation_indent);
    let indents = std::iter::once(first_indent).chain(std::iter::repeat(continuation_indent));
    let lines = text
        .lines()
        .zip(indents)
        .map(|(line, indent)| textwrap::fill(line, options.clone().initial_indent(indent)));
    lines.collect::<Vec<_>>().join("\n")
}

/// One row of [`format_labeled_rows`].
pub(crate) struct LabeledText {
    pub label: String,
    /// The prefix of the lines below `label`, such as the vertical lines of a tree.
    pub margin: String,
    pub text: String,
}

/// Lays `rows` out in `width` columns, with each text in a column beside the labels. A text starts
/// on the line below its label if the label is too wide, or if the text would wrap in a narrow
/// column.
pub(crate) fn format_labeled_rows(rows: &[LabeledText], width: usize) -> String {
    let label_widths = rows.iter().map(|row| measure_text_width(&row.label));
    let text_column = label_widths
        .filter(|label_width| label_width + MIN_TEXT_WIDTH <= width)
        .max()
        .unwrap_or(8)
        + COLUMN_GAP;
    let text_width = width.saturating_sub(text_column);
    let format_row = |LabeledText {
                          label,
                          margin,
                          text,
                      }: &LabeledText| {
        if text.is_empty() {
            return label.clone();
        }
        let fits_column =
            text_width >= MIN_WRAPPED_TEXT_WIDTH || measure_text_width(text) <= text_width;
        let indent = pad_text(
            margin,
            if fits_column {
                text_column
            } else {
                measure_text_width(margin) + HANGING_INDENT
            },
        );
        if fits_column && measure_text_width(label) < text_column {
            wrap_text(text, &pad_text(label, text_column), &indent, width)
        } else {
            format!("{label}\n{}", wrap_text(text, &indent, &indent, width))
        }
    };
    rows.iter().map(format_row).collect::<Vec<_>>().join("\n")
}

fn pad_text(text: &str, width: usize) -> String {
    pad_str(text, width, Alignment::Left, None).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const WIDE_LABEL: &str = "├ … Machine production-control-plane-x7k2p";

    fn format_row(label: &str, text: &str) -> String {
        format_labeled_rows(
            &[LabeledText {
                label: label.into(),
                margin: "│ ".into(),
                text: text.into(),
            }],
            80,
        )
    }

    #[test]
    fn keeps_short_text_beside_wide_label() {
        assert_eq!(
            format_row(WIDE_LABEL, "Ready"),
            format!("{WIDE_LABEL}   Ready")
        );
    }

    #[test]
    fn moves_long_text_below_wide_label() {
        let text = "Waiting for the instance to pass its status checks";
        assert_eq!(
            format_row(WIDE_LABEL, text),
            format!("{WIDE_LABEL}\n│     {text}")
        );
    }

    #[test]
    fn wraps_long_text_beside_narrow_label() {
        let line = "x".repeat(60);
        assert_eq!(
            format_row("├ nodes", &format!("{line} {line}")),
            format!("├ nodes   {line}\n│         {line}")
        );
    }
}
