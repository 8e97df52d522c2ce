//! `CNI_ARGS`: `KEY=value` pairs joined by semicolons.

use std::fmt::Display;
use std::str::FromStr;

use crate::text::quoted;
use crate::{Code, Error, Result};

const IGNORE_UNKNOWN: &str = "IgnoreUnknown";

/// Keys that some plugin of the suite reads. A list's plugins all get the same `CNI_ARGS`.
const KNOWN: [&str; 4] = [IGNORE_UNKNOWN, "IP", "MAC", "GATEWAY"];

#[derive(Clone, Debug, Default)]
pub struct Args(pub String);

impl Args {
    fn pairs(&self) -> impl Iterator<Item = &str> {
        self.0.split(';').filter(|pair| !pair.is_empty())
    }

    /// The last value given for `key`, unless it is empty. Letter case matters: `ip` may be another plugin's.
    pub fn get(&self, key: &str) -> Option<&str> {
        let pairs = self.pairs().filter_map(|pair| pair.split_once('='));
        pairs
            .filter(|(name, _)| *name == key)
            .last()
            .map(|(_, value)| value)
            .filter(|value| !value.is_empty())
    }

    /// The comma-separated values of `key`, after checking that all the pairs are acceptable.
    pub fn list<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Vec<T>> {
        self.validate()?;
        let items = self.get(key).into_iter().flat_map(|value| value.split(','));
        items
            .map(|item| {
                item.trim()
                    .parse()
                    .map_err(|problem| invalid(format!("{key}: {problem}")))
            })
            .collect()
    }

    fn validate(&self) -> Result<()> {
        let ignore_unknown = match self
            .get(IGNORE_UNKNOWN)
            .map(str::to_ascii_lowercase)
            .as_deref()
        {
            Some("1" | "true") => true,
            Some("0" | "false") | None => false,
            Some(other) => {
                return Err(invalid(format!(
                    "{IGNORE_UNKNOWN} is {}; use 1 or 0",
                    quoted(other)
                )));
            }
        };
        self.pairs()
            .try_for_each(|pair| match pair.split_once('=') {
                None => Err(invalid(format!(
                    "{} has no '='; write KEY=value",
                    quoted(pair)
                ))),
                Some((key, _)) if ignore_unknown || KNOWN.contains(&key) => Ok(()),
                Some((key, _)) => Err(invalid(format!(
                    "unknown key {}; remove it or add {IGNORE_UNKNOWN}=1",
                    quoted(key)
                ))),
            })
    }

    /// `namespace/name` of the Kubernetes pod, or the container's name, cut to 320 characters.
    pub fn pod(&self) -> Option<String> {
        let name = self.get("K8S_POD_NAME")?;
        let full = self
            .get("K8S_POD_NAMESPACE")
            .map_or(name.into(), |namespace| format!("{namespace}/{name}"));
        Some(full.chars().take(320).collect())
    }

    /// podman also sets `K8S_POD_NAME` and `K8S_POD_NAMESPACE`, both to the container's name.
    pub fn is_kubernetes(&self) -> bool {
        let (name, namespace) = (self.get("K8S_POD_NAME"), self.get("K8S_POD_NAMESPACE"));
        name.is_some()
            && namespace.is_some()
            && (name != namespace || self.get("K8S_POD_UID").is_some())
    }
}

fn invalid(problem: String) -> Error {
    Error::new(Code::ENVIRONMENT, format!("CNI_ARGS: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_keys_pass_only_when_asked_to_in_any_position() {
        assert_eq!(
            Args("A=b=c;IP=1,2;IgnoreUnknown=1".into()).list::<u8>("IP"),
            Ok(vec![1, 2])
        );
        assert_eq!(
            Args("A=b;IP=1".into()).list::<u8>("IP").unwrap_err().code,
            Code::ENVIRONMENT
        );
    }
}
