//! Ethernet addresses.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::serde_text::serde_as_text;
use crate::text::quoted;

const HEX_DIGITS: usize = 12;
/// This bit of the first byte is set in multicast addresses.
const MULTICAST_BIT: u8 = 0x01;

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mac(pub [u8; 6]);

impl FromStr for Mac {
    type Err = String;

    /// Accepts the three spellings that Go does, but only of an address that an interface can have.
    fn from_str(text: &str) -> Result<Mac, String> {
        match parse_bytes(text) {
            Some(bytes) if is_assignable(bytes) => Ok(Mac(bytes)),
            _ => Err(format!(
                "{} is no unicast MAC address; write one like 02:00:00:00:00:01",
                quoted(text)
            )),
        }
    }
}

/// Reads `02:ab:00:00:00:01`, `02-ab-00-00-00-01` or `02ab.0000.0001`.
fn parse_bytes(text: &str) -> Option<[u8; 6]> {
    let separator = text.chars().find(|c| !c.is_ascii_hexdigit())?;
    let digits_per_group = match separator {
        ':' | '-' => 2,
        '.' => 4,
        _ => return None,
    };
    let mut digits = String::new();
    for group in text.split(separator) {
        if group.len() != digits_per_group || !group.chars().all(|c| c.is_ascii_hexdigit()) {
            return None;
        }
        digits.push_str(group);
    }
    if digits.len() != HEX_DIGITS {
        return None;
    }
    let number = u64::from_str_radix(&digits, 16).ok()?;
    let [_, _, bytes @ ..] = number.to_be_bytes();
    Some(bytes)
}

fn is_assignable(bytes: [u8; 6]) -> bool {
    let is_multicast = bytes[0] & MULTICAST_BIT != 0;
    let is_zero = bytes == [0; 6];
    !is_multicast && !is_zero
}

impl Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = self.0.map(|byte| format!("{byte:02x}"));
        f.write_str(&groups.join(":"))
    }
}

serde_as_text!(Mac);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_has_three_spellings() {
        for text in ["02:AB:00:00:00:01", "02-ab-00-00-00-01", "02ab.0000.0001"] {
            assert_eq!(text.parse(), Ok(Mac([2, 0xab, 0, 0, 0, 1])));
        }
        for text in [
            "01:00:00:00:00:01",
            "00:00:00:00:00:00",
            "02:00:00:00:01",
            "02:00:00:00:00:0g",
        ] {
            assert!(text.parse::<Mac>().is_err(), "{text}");
        }
    }
}
