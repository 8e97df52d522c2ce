//! `CNI_ARGS`: `KEY=value` pairs joined by semicolons.

use std::fmt::Display;
use std::str::FromStr;

use crate::error::{Code, Error, Result};
use crate::text::quoted;

const IGNORE_UNKNOWN: &str = "IgnoreUnknown";

/// The keys that any plugin of the suite reads. Each plugin accepts them all, because a list's
/// plugins all get the same `CNI_ARGS`.
const KNOWN_KEYS: [&str; 4] = [IGNORE_UNKNOWN, "IP", "MAC", "GATEWAY"];

const MAX_POD_NAME_CHARS: usize = 320;

#[derive(Clone, Debug, Default)]
pub struct Args(pub String);

impl Args {
    fn pairs(&self) -> impl Iterator<Item = &str> {
        self.0.split(';').filter(|pair| !pair.is_empty())
    }

    /// The last value given for `key`, unless it is empty. Letter case matters, because `ip` may be
    /// another plugin's key.
    pub fn get(&self, key: &str) -> Option<&str> {
        let mut last = None;
        for pair in self.pairs() {
            if let Some((name, value)) = pair.split_once('=')
                && name == key
            {
                last = Some(value);
            }
        }
        last.filter(|value| !value.is_empty())
    }

    /// The comma-separated values of `key`, after checking that all the pairs are acceptable.
    pub fn list<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Vec<T>> {
        self.validate()?;
        let Some(value) = self.get(key) else {
            return Ok(Vec::new());
        };
        let mut items = Vec::new();
        for text in value.split(',') {
            match text.trim().parse() {
                Ok(item) => items.push(item),
                Err(problem) => return Err(invalid(format!("{key}: {problem}"))),
            }
        }
        Ok(items)
    }

    fn validate(&self) -> Result<()> {
        let ignores_unknown = self.ignores_unknown()?;
        for pair in self.pairs() {
            let Some((key, _value)) = pair.split_once('=') else {
                let problem = format!("{} has no '='; write KEY=value", quoted(pair));
                return Err(invalid(problem));
            };
            if !ignores_unknown && !KNOWN_KEYS.contains(&key) {
                let key = quoted(key);
                let problem = format!("unknown key {key}; remove it or add {IGNORE_UNKNOWN}=1");
                return Err(invalid(problem));
            }
        }
        Ok(())
    }

    fn ignores_unknown(&self) -> Result<bool> {
        let Some(value) = self.get(IGNORE_UNKNOWN) else {
            return Ok(false);
        };
        match value.to_ascii_lowercase().as_str() {
            "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            other => {
                let problem = format!("{IGNORE_UNKNOWN} is {}; use 1 or 0", quoted(other));
                Err(invalid(problem))
            }
        }
    }

    /// `namespace/name` of the Kubernetes pod, or the container's name, cut to 320 characters.
    pub fn pod(&self) -> Option<String> {
        let name = self.get("K8S_POD_NAME")?;
        let full_name = match self.get("K8S_POD_NAMESPACE") {
            Some(namespace) => format!("{namespace}/{name}"),
            None => name.to_owned(),
        };
        Some(full_name.chars().take(MAX_POD_NAME_CHARS).collect())
    }

    /// What an operator calls the pod: [`Args::pod`], or else `namespace/job` of Nomad's job.
    pub fn name(&self) -> Option<String> {
        if let Some(pod) = self.pod() {
            return Some(pod);
        }
        let job = self.get("NOMAD_JOB_ID")?;
        let full_name = match self.get("NOMAD_NAMESPACE") {
            Some(namespace) => format!("{namespace}/{job}"),
            None => job.to_owned(),
        };
        Some(full_name.chars().take(MAX_POD_NAME_CHARS).collect())
    }

    /// Whether the call is for a Kubernetes pod.
    pub fn is_kubernetes(&self) -> bool {
        let Some(name) = self.get("K8S_POD_NAME") else {
            return false;
        };
        let Some(namespace) = self.get("K8S_POD_NAMESPACE") else {
            return false;
        };
        // podman also sets these two keys, both to the container's name.
        name != namespace || self.get("K8S_POD_UID").is_some()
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
