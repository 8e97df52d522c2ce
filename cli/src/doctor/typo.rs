//! Guessing which known word a misspelt one stands for.

/// A word with fewer letters than this may differ by one edit. A longer one may differ by two.
const LONG_WORD: usize = 6;

/// The known word that is closest to `given`, if any is close enough to be a typo.
pub fn meant<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let mut candidates = Vec::new();
    for word in known {
        if let Some(edits) = edits_if_close(given, word) {
            candidates.push((edits, word));
        }
    }
    let (_, closest) = candidates.into_iter().min()?;
    Some(closest)
}

/// The edit distance between two words, if it is small. Case and separators do not count.
fn edits_if_close(given: &str, known: &str) -> Option<usize> {
    let given = normalized(given);
    let known = normalized(known);
    let shorter = given.len().min(known.len());
    let allowed = if shorter < LONG_WORD { 1 } else { 2 };
    // Comparing the lengths first avoids the costly distance for a very long key.
    if given.len().abs_diff(known.len()) > allowed {
        return None;
    }
    let edits = strsim::osa_distance(&given, &known);
    if edits > allowed {
        return None;
    }
    Some(edits)
}

fn normalized(word: &str) -> String {
    word.to_lowercase().replace(['_', '-', ' '], "")
}

#[cfg(test)]
mod tests {
    use super::meant;

    const KNOWN: [&str; 4] = ["ipMasq", "hairpinMode", "snat", "mtu"];

    #[test]
    fn a_typo_is_recognised() {
        assert_eq!(meant("ipMask", KNOWN), Some("ipMasq"));
        assert_eq!(meant("hairpin_mode", KNOWN), Some("hairpinMode"));
        assert_eq!(meant("mut", KNOWN), Some("mtu"));
    }

    #[test]
    fn another_programs_key_is_no_typo() {
        for key in ["addIf", "noSnat", "mac", ""] {
            assert_eq!(meant(key, KNOWN), None, "{key}");
        }
    }
}
