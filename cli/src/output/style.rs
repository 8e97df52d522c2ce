//! Colour and bold text, and when to use them.

use std::env;
use std::io::{self, IsTerminal};

use anstyle::AnsiColor;

#[derive(Clone, Copy)]
pub enum Style {
    Bold,
    Red,
    Green,
    Yellow,
}

impl Style {
    /// The text in this style, or unchanged if standard output takes no colour.
    pub(super) fn apply(self, text: &str) -> String {
        if !wants_colour() {
            return text.into();
        }
        let style = match self {
            Style::Bold => anstyle::Style::new().bold(),
            Style::Red => AnsiColor::Red.on_default(),
            Style::Green => AnsiColor::Green.on_default(),
            Style::Yellow => AnsiColor::Yellow.on_default(),
        };
        format!("{}{text}{}", style.render(), style.render_reset())
    }
}

fn wants_colour() -> bool {
    let is_refused = env::var("NO_COLOR").is_ok_and(|value| !value.is_empty());
    let is_dumb = env::var("TERM").is_ok_and(|value| value == "dumb");
    io::stdout().is_terminal() && !is_refused && !is_dumb
}
