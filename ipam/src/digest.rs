//! Names derived from other names. They are stored on nodes, so the function never changes.

use sha2::{Digest, Sha512};

const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

/// SHA-512 of the parts, joined with nothing between them, as the reference derives its names.
pub fn of(parts: &[&str]) -> [u8; 64] {
    let mut hasher = Sha512::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize().into()
}

/// The first `digits` hexadecimal digits of [`of`].
pub fn hex(parts: &[&str], digits: usize) -> String {
    of(parts)
        .into_iter()
        .flat_map(hex_digits_of)
        .take(digits)
        .collect()
}

fn hex_digits_of(byte: u8) -> [char; 2] {
    let high = HEX_DIGITS[usize::from(byte >> 4)];
    let low = HEX_DIGITS[usize::from(byte & 0x0f)];
    [high.into(), low.into()]
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_digest_is_sha512() {
        assert_eq!(super::hex(&["a", "bc"], 15), "ddaf35a193617ab");
    }
}
