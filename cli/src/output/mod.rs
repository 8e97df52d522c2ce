//! What the commands print. A closed pipe is no error, and no text from the node can steer the terminal.

mod document;
mod style;
mod table;
mod terminal;
mod wording;

pub use cleat_cni::text::counted;
pub use document::{document, json, json_line};
pub use style::Style;
pub use table::Table;
pub use terminal::{announce, await_end_of_reader, complain, failure, print, say};
pub use wording::{FIX_COMMAND, listed};

pub use cleat_cni::text::shell_word;
