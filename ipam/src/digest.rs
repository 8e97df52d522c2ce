//! Names derived from other names. They are stored on nodes, so the function never changes.

use sha2::{Digest, Sha512};

/// SHA-512 of the parts, joined with nothing between them, as the reference derives its names.
pub fn of(parts: &[&str]) -> [u8; 64] {
    parts
        .iter()
        .fold(Sha512::new(), Digest::chain_update)
        .finalize()
        .into()
}

/// The first `digits` hexadecimal digits of [`of`].
pub fn hex(parts: &[&str], digits: usize) -> String {
    let nibbles = of(parts)
        .into_iter()
        .flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles
        .take(digits)
        .filter_map(|nibble| char::from_digit(nibble.into(), 16))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_digest_is_sha512() {
        assert_eq!(super::hex(&["a", "bc"], 15), "ddaf35a193617ab");
    }
}
