//! The input of `iptables-restore`.

/// Quotes one argument for `iptables-restore`, as `iptables-save` would. Control characters become spaces.
pub fn quote(argument: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if !argument.is_empty() && argument.chars().all(is_plain) {
        return argument.into();
    }
    let mut quoted = String::with_capacity(2 * argument.len());
    quoted.push('"');
    for character in argument.chars() {
        if matches!(character, '\\' | '"' | '\'') {
            quoted.push('\\');
        }
        quoted.push(if character.is_control() {
            ' '
        } else {
            character
        });
    }
    quoted.push('"');
    quoted
}

/// One transaction on a table. It is empty if there are no lines.
pub(super) fn transaction(table: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        return String::new();
    }
    format!("*{table}\n{}\nCOMMIT\n", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_cannot_end_its_quotes_or_its_line() {
        assert_eq!(quote("a\" -j DROP\n-F \\"), r#""a\" -j DROP -F \\""#);
    }
}
