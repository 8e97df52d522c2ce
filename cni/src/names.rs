//! Names and identifiers, checked once. Each is safe as one component of a path.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::quoted;

/// Reads and writes a type as its `FromStr` and `Display` text.
macro_rules! serde_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

macro_rules! checked_name {
    ($name:ident, $valid:ident, $rule:literal) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                if $valid(text) {
                    Ok(Self(text.into()))
                } else {
                    Err(format!("{} {}", quoted(text), $rule))
                }
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        serde_as_text!($name);
    };
}

checked_name!(
    ContainerId,
    is_identifier,
    "is no container ID; use up to 255 letters, digits, '_', '.' and '-', starting with a letter or digit"
);
checked_name!(
    NetworkName,
    is_identifier,
    "is no network name; use up to 255 letters, digits, '_', '.' and '-', starting with a letter or digit"
);
checked_name!(
    IfName,
    is_link_name,
    "is no interface name; use 1 to 15 bytes, without '/', ':', '%', spaces or control characters"
);

fn is_identifier(text: &str) -> bool {
    text.len() <= 255
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// The kernel's rule, and no `%`, which it would expand into another name.
fn is_link_name(text: &str) -> bool {
    (1..=15).contains(&text.len())
        && !matches!(text, "." | "..")
        && !text.contains(|c: char| "/:%".contains(c) || c.is_whitespace() || c.is_control())
}

/// The owner of everything that an ADD makes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Attachment {
    pub network: NetworkName,
    pub container: ContainerId,
    pub ifname: IfName,
}

impl Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.network, self.container, self.ifname)
    }
}

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mac(pub [u8; 6]);

impl FromStr for Mac {
    type Err = String;

    /// Accepts the three spellings that Go does, of an address that an interface can have.
    fn from_str(text: &str) -> Result<Mac, String> {
        let grouped =
            |separator: char, width: usize| text.split(separator).all(|group| group.len() == width);
        let digits: String = text.chars().filter(char::is_ascii_hexdigit).collect();
        let well_formed = (text.len() == 17 && (grouped(':', 2) || grouped('-', 2)))
            || (text.len() == 14 && grouped('.', 4));
        match u64::from_str_radix(&digits, 16).map(u64::to_be_bytes) {
            Ok([_, _, mac @ ..])
                if well_formed && digits.len() == 12 && mac[0] & 1 == 0 && mac != [0; 6] =>
            {
                Ok(Mac(mac))
            }
            _ => Err(format!(
                "{} is no unicast MAC address; write one like 02:00:00:00:00:01",
                quoted(text)
            )),
        }
    }
}

impl Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, g] = self.0;
        write!(f, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{g:02x}")
    }
}

serde_as_text!(Mac);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_can_leave_its_directory() {
        for text in ["", ".", "..", "a/b", "a\nb", "a\0"] {
            assert!(
                text.parse::<ContainerId>().is_err() && text.parse::<IfName>().is_err(),
                "{text:?}"
            );
        }
    }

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
