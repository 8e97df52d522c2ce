//! Taking credentials out of configs, and out of any text that may quote them.
//!
//! Other vendors' plugins keep tokens under any key. So a string stays only if it is known to be harmless.

use std::collections::BTreeSet;
use std::net::IpAddr;

use cleat_cni::Cidr;
use serde_json::Value;

const REDACTED: &str = "REDACTED";

/// The keys whose strings stay, in lower case. So does any address.
const HARMLESS_KEYS: [&str; 20] = [
    "backend",
    "bridge",
    "cniversion",
    "cniversions",
    "datadir",
    "device",
    "externalsetmarkchain",
    "firewalldzone",
    "ingresspolicy",
    "ipmasqbackend",
    "iptablesadminchainname",
    "mac",
    "master",
    "mode",
    "name",
    "pcibusid",
    "protocol",
    "subnetfile",
    "type",
    "vrfname",
];

/// Nothing stays under a key that has one of these in its name.
const SECRET_WORDS: [&str; 9] = [
    "auth", "cert", "cred", "key", "pass", "pin", "private", "secret", "token",
];

/// A shorter secret is not searched for in other text, where it would match by chance.
const SHORTEST_SEARCHED: usize = 6;
/// A longer string may be a token under any key.
const LONGEST_PLAIN_WORD: usize = 15;

/// The secrets that have been taken out of configs.
#[derive(Default)]
pub struct Redactor(BTreeSet<String>);

#[derive(Clone, Copy, PartialEq)]
enum Trust {
    Harmless,
    Unknown,
    Secret,
}

impl Redactor {
    pub fn config(&mut self, config: &Value) -> Value {
        let mut redacted = config.clone();
        self.redact(&mut redacted, Trust::Unknown);
        redacted
    }

    fn redact(&mut self, value: &mut Value, trust: Trust) {
        match value {
            Value::Object(keys) => {
                for (key, inner) in keys {
                    self.redact(inner, trust_under(key, trust));
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.redact(item, trust);
                }
            }
            Value::Number(_) if trust == Trust::Secret => *value = REDACTED.into(),
            Value::String(text) if !may_stay(text, trust) => {
                let is_long = text.len() > LONGEST_PLAIN_WORD && !text.starts_with('/');
                if trust == Trust::Secret || is_long || text.contains('@') {
                    self.remember(text);
                }
                *value = REDACTED.into();
            }
            _ => {}
        }
    }

    /// Messages quote long values only in part, and URLs with or without their user.
    fn remember(&mut self, secret: &str) {
        let mut forms = vec![secret.to_owned()];
        forms.push(secret.chars().take(LONGEST_PLAIN_WORD + 1).collect());
        forms.push(Value::from(secret).to_string().trim_matches('"').into());
        if let Some((before_host, _)) = secret.rsplit_once('@') {
            forms.extend(before_host.rsplit(':').next().map(String::from));
        }
        forms.retain(|form| form.len() >= SHORTEST_SEARCHED);
        self.0.extend(forms);
    }

    /// The text, without the secrets of the configs that have been redacted.
    pub fn text(&self, text: &str) -> String {
        // In reverse order, a secret comes before its own beginning.
        let mut clean = text.to_owned();
        for secret in self.0.iter().rev() {
            clean = clean.replace(secret, REDACTED);
        }
        clean
    }
}

fn trust_under(key: &str, outer: Trust) -> Trust {
    let key = key.to_ascii_lowercase();
    // These two have `pin` in them.
    let is_secret =
        |word: &&str| key.contains(word) && !key.contains("hairpin") && !key.contains("mapping");
    if outer == Trust::Secret || SECRET_WORDS.iter().any(is_secret) {
        Trust::Secret
    } else if HARMLESS_KEYS.contains(&key.as_str()) {
        Trust::Harmless
    } else {
        Trust::Unknown
    }
}

fn may_stay(text: &str, trust: Trust) -> bool {
    let is_an_address = text.parse::<IpAddr>().is_ok() || text.parse::<Cidr>().is_ok();
    match trust {
        Trust::Harmless => !text.contains('@'),
        Trust::Unknown => is_an_address || text.is_empty(),
        Trust::Secret => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_known_to_be_harmless_stays() {
        let mut redactor = Redactor::default();
        let config = json!({
            "Type": "calico", "mtu": 1400, "hairpinMode": true, "ranges": [{"subnet": "10.1.0.0/24"}],
            "policy": {"k8s_auth_token": "abc.def", "x": "short"}, "auth": {"name": "joe", "code": 1234},
            "etcd": ["https://root:hunter22@db:2379"],
        });
        let expected = json!({
            "Type": "calico", "mtu": 1400, "hairpinMode": true, "ranges": [{"subnet": "10.1.0.0/24"}],
            "policy": {"k8s_auth_token": REDACTED, "x": REDACTED}, "auth": {"name": REDACTED, "code": REDACTED},
            "etcd": [REDACTED],
        });
        assert_eq!(redactor.config(&config), expected);
        assert_eq!(
            redactor.text("abc.def, hunter22: short"),
            "REDACTED, REDACTED: short"
        );
    }
}
