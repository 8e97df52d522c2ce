//! Splitting a rule's line into its options.

/// An option of a rule, such as `! --dport 53`.
pub(super) struct Given<'a> {
    pub name: &'a str,
    pub values: Vec<&'a str>,
    pub is_negated: bool,
}

impl<'a> Given<'a> {
    /// The first value, or else nothing.
    pub fn value(&self) -> &'a str {
        self.values.first().copied().unwrap_or_default()
    }
}

/// The chain's name, and the options.
pub(super) fn split(line: &str) -> (&str, Vec<Given<'_>>) {
    let mut words = split_words(line).into_iter().peekable();
    let chain = words.next().unwrap_or_default();
    let mut options = Vec::new();
    let mut is_negated = false;
    while let Some(name) = words.next() {
        if name == "!" {
            is_negated = true;
            continue;
        }
        let mut values = Vec::new();
        // This text is quoted only if it has an odd character, and a dash is none.
        if name == "--comment" || name.ends_with("-prefix") {
            values.extend(words.next());
        }
        while let Some(value) = words.next_if(|word| !word.starts_with(['-', '!'])) {
            values.push(value);
        }
        options.push(Given {
            name,
            values,
            is_negated,
        });
        is_negated = false;
    }
    (chain, options)
}

/// Splits a line at the spaces that are outside quotes.
fn split_words(line: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut word_start = 0;
    let mut in_quotes = false;
    let mut is_escaped = false;
    for (position, character) in line.char_indices() {
        if character == '"' && !is_escaped {
            in_quotes = !in_quotes;
        }
        if character == ' ' && !in_quotes {
            words.push(&line[word_start..position]);
            word_start = position + 1;
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    words.push(&line[word_start..]);
    words.retain(|word| !word.is_empty());
    words
}

/// A mark is written as `value` or `value/mask`, in hexadecimal. Zero may lack its `0x`.
pub(super) fn parse_mark(text: &str) -> Option<(u32, u32)> {
    let (value, mask) = text.split_once('/').unwrap_or((text, "0xffffffff"));
    let number = |digits: &str| u32::from_str_radix(digits.trim_start_matches("0x"), 16).ok();
    Some((number(value)?, number(mask)?))
}
