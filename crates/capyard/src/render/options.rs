//! The colour, width and verbosity of rendered text.

use console::{Style, Term};

use crate::output::get_output_width;

#[derive(Clone, Copy)]
pub(crate) struct RenderOptions {
    pub use_color: bool,
    /// The maximum line width, in columns.
    pub width: usize,
    /// Whether to list every machine and blocker, instead of summarising similar ones.
    pub show_all: bool,
}

impl RenderOptions {
    pub(crate) fn for_stdout() -> Self {
        Self {
            use_color: console::colors_enabled(),
            width: get_output_width(&Term::stdout()),
            show_all: false,
        }
    }

    pub(crate) fn for_stderr() -> Self {
        Self {
            use_color: console::colors_enabled_stderr(),
            width: get_output_width(&Term::stderr()),
            show_all: false,
        }
    }

    /// Applies `style` to `text` if `use_color` is set.
    pub(super) fn apply_style(self, style: Style, text: &str) -> String {
        style
            .force_styling(self.use_color)
            .apply_to(text)
            .to_string()
    }
}
