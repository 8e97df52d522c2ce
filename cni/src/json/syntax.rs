//! Parsing JSON text, to a bounded depth.

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Code, Error, Result};

/// The deepest nesting of objects and arrays that [`parse`] accepts.
pub const MAX_DEPTH: usize = 128;

/// Parses one JSON object.
pub fn parse(text: &str) -> Result<Value> {
    if is_too_deep(text) {
        let problem = format!("the JSON is nested more than {MAX_DEPTH} levels deep; flatten it");
        return Err(Error::new(Code::UNDECODABLE, problem));
    }
    let mut reader = serde_json::Deserializer::from_str(text);
    // The check above takes the place of serde_json's own limit.
    reader.disable_recursion_limit();
    let value = Value::deserialize(&mut reader).map_err(syntax_error)?;
    reader.end().map_err(syntax_error)?;
    if !value.is_object() {
        let problem = "the JSON is not an object; enclose its keys in { }";
        return Err(Error::new(Code::UNDECODABLE, problem));
    }
    Ok(value)
}

fn syntax_error(error: serde_json::Error) -> Error {
    let problem = format!("invalid JSON: {error}; correct the syntax there");
    Error::new(Code::UNDECODABLE, problem)
}

fn is_too_deep(text: &str) -> bool {
    let mut depth: usize = 0;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => skip_rest_of_string(&mut bytes),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return true;
        }
    }
    false
}

fn skip_rest_of_string(bytes: &mut impl Iterator<Item = u8>) {
    while let Some(byte) = bytes.next() {
        if byte == b'"' {
            return;
        }
        if byte == b'\\' {
            // The escaped byte cannot end the string.
            bytes.next();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_depth_limit_is_exact_and_ignores_strings() {
        let nested = |levels: usize| {
            format!(
                r#"{{"s":"\"[[[","a":{}{}}}"#,
                "[".repeat(levels - 1),
                "]".repeat(levels - 1)
            )
        };
        assert!(parse(&nested(128)).is_ok());
        assert_eq!(parse(&nested(129)).unwrap_err().code, Code::UNDECODABLE);
    }
}
