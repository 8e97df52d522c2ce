//! Hardware addresses of any length.

use std::fmt::{self, Display};
use std::str::FromStr;

use cleat_cni::text::quoted;
use serde::{Deserialize, Serialize};

/// It is empty for a link that has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address(pub Vec<u8>);

impl Address {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for Address {
    type Err = String;

    /// Reads `02:ab:00:00:00:01`, `02-ab-00-00-00-01` or `02ab.0000.0001`, and longer ones.
    fn from_str(text: &str) -> Result<Address, String> {
        match parse_bytes(text) {
            Some(bytes) => Ok(Address(bytes)),
            None => Err(format!(
                "{} is no hardware address; write one like 02:00:00:00:00:01",
                quoted(text)
            )),
        }
    }
}

fn parse_bytes(text: &str) -> Option<Vec<u8>> {
    let digits_per_group = if text.contains('.') { 4 } else { 2 };
    let mut bytes = Vec::new();
    for group in text.split_terminator([':', '-', '.']) {
        if group.len() != digits_per_group || !group.chars().all(|c| c.is_ascii_hexdigit()) {
            return None;
        }
        for start in (0..digits_per_group).step_by(2) {
            bytes.push(u8::from_str_radix(&group[start..start + 2], 16).ok()?);
        }
    }
    Some(bytes)
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups: Vec<String> = self.0.iter().map(|byte| format!("{byte:02x}")).collect();
        f.write_str(&groups.join(":"))
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Address, String> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> String {
        address.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_address_of_any_length_survives_its_text(
            bytes in prop::collection::vec(any::<u8>(), 0..=32),
        ) {
            let address = Address(bytes);
            prop_assert_eq!(address.to_string().parse(), Ok(address));
        }

        #[test]
        fn text_with_another_letter_is_refused(text in "[0-9a-f:.-]{0,9}[g+é][0-9a-f:.-]{0,9}") {
            prop_assert!(text.parse::<Address>().is_err());
        }
    }
}
