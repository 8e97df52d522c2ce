//! Names and identifiers, checked once. Each is safe as one component of a path.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::serde_text::serde_as_text;
use crate::text::quoted;

const MAX_IDENTIFIER_BYTES: usize = 255;
/// The kernel's `IFNAMSIZ`, less the closing zero byte.
const MAX_IFNAME_BYTES: usize = 15;

/// Defines a string type that holds only text which `$is_valid` accepts. For any other text, the
/// error is that text followed by `$rule`.
macro_rules! checked_name {
    ($name:ident, $is_valid:ident, $rule:literal) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                if $is_valid(text) {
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
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    text.len() <= MAX_IDENTIFIER_BYTES
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(is_allowed)
}

/// Applies the kernel's rule. It also refuses `%`, which the kernel would expand into another name.
fn is_link_name(text: &str) -> bool {
    let is_forbidden = |c: char| "/:%".contains(c) || c.is_whitespace() || c.is_control();
    (1..=MAX_IFNAME_BYTES).contains(&text.len())
        && !matches!(text, "." | "..")
        && !text.contains(is_forbidden)
}

/// One interface of one container on one network. It owns everything that an ADD makes.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_can_leave_its_directory() {
        for text in ["", ".", "..", "a/b", "a\nb", "a\0"] {
            assert!(text.parse::<ContainerId>().is_err(), "{text:?}");
            assert!(text.parse::<IfName>().is_err(), "{text:?}");
        }
    }
}
