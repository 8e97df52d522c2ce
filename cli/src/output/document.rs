//! Printing JSON.

use cleat_cni::text;
use serde_json::Value;

use super::terminal::print;

/// The version of every `--json` document. Keys may be added without changing it.
const JSON_FORMAT: u32 = 1;

/// Prints a value. JSON allows some characters in a string that a terminal obeys, so those are escaped too.
pub fn json(value: &Value) {
    print_escaped(&format!("{value:#}\n"));
}

pub fn json_line(value: &Value) {
    print_escaped(&format!("{value}\n"));
}

fn print_escaped(json: &str) {
    let mut shown = String::new();
    for c in json.chars() {
        if c != '\n' && text::steers_terminal(c) {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    print(shown.as_bytes());
}

/// Prints a command's `--json` object, with the version of its format.
pub fn document(mut object: Value) {
    object["format"] = JSON_FORMAT.into();
    json(&object);
}
