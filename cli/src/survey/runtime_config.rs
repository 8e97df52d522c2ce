//! Reading directories out of a runtime's TOML config.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cleat_cni::text;
use toml::de::{DeTable, DeValue};

/// The absolute paths that a file gives to some keys, in any table, as a string or a list of them.
/// A file that cannot be read gives none.
pub fn paths(file: impl AsRef<Path>, keys: &[&str]) -> Vec<PathBuf> {
    match text::read_file(file.as_ref()) {
        Ok(Some(toml)) => paths_under(&toml, keys),
        _ => Vec::new(),
    }
}

fn paths_under(toml: &str, keys: &[&str]) -> Vec<PathBuf> {
    // A runtime keeps running when its config is damaged, so what can be read of the config is still used.
    let (root, _errors) = DeTable::parse_recoverable(toml);
    // Tables are sorted by key. The position in the file restores the order in which the paths were written.
    let mut by_position = BTreeMap::new();
    let mut tables = vec![root.get_ref()];
    while let Some(table) = tables.pop() {
        for (key, value) in table {
            if let DeValue::Table(inner) = value.get_ref() {
                tables.push(inner);
            } else if keys.contains(&key.get_ref().as_ref()) {
                by_position.insert(value.span().start, value.get_ref());
            }
        }
    }
    let strings = by_position.into_values().flat_map(strings_of);
    strings
        .filter(|path| path.starts_with('/'))
        .map(PathBuf::from)
        .collect()
}

fn strings_of<'a>(value: &'a DeValue) -> Vec<&'a str> {
    match value {
        DeValue::String(string) => vec![string],
        DeValue::Array(items) => items
            .iter()
            .filter_map(|item| item.get_ref().as_str())
            .collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtimes_config_gives_one_directory_or_several() {
        let toml = "#bin_dir = '/old'\r\nbin_dir = ''\nroot = \"/var\"\nbin_dirs = [\n  \"/a\", # \"/no\"\n  '/b',\n]\nx = '/c'";
        assert_eq!(
            paths_under(toml, &["bin_dir", "bin_dirs"]),
            ["/a", "/b"].map(PathBuf::from)
        );
    }

    #[test]
    fn paths_come_from_any_table_in_the_order_of_the_file() {
        let toml = "[plugins.'b.cri'.cni]\ndir = '/1'\n[a]\ndir = '/2'\n[z]\ndir = '/3'";
        assert_eq!(
            paths_under(toml, &["dir"]),
            ["/1", "/2", "/3"].map(PathBuf::from)
        );
    }

    #[test]
    fn a_damaged_config_gives_what_can_be_read() {
        let deep_list = format!("x = {}", "[".repeat(100_000));
        let deep_key = format!("{}a = 1", "a.".repeat(100_000));
        for damage in ["oops", "[", "= \"", "\0", &deep_list, &deep_key] {
            let toml = format!("[cni]\ndir = '/a'\n{damage}");
            assert_eq!(paths_under(&toml, &["dir"]), [PathBuf::from("/a")]);
        }
    }
}
