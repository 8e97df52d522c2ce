//! The portmap plugin's keys.

use std::net::IpAddr;
use std::num::NonZeroU16;

use cleat_cni::text::quoted;
use cleat_cni::{Call, Cidr, Error, Result};
use serde::Deserialize;

use crate::rules::{Backend, Mapping, Ports, Protocol, iptables};

const DEFAULT_MARK_BIT: u8 = 13;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    backend: Option<Backend>,
    snat: Option<bool>,
    masq_all: bool,
    mark_masq_bit: Option<u8>,
    external_set_mark_chain: Option<String>,
    conditions_v4: Vec<String>,
    conditions_v6: Vec<String>,
    runtime_config: Runtime,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Runtime {
    port_mappings: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    host_port: NonZeroU16,
    container_port: NonZeroU16,
    protocol: Option<Protocol>,
    #[serde(rename = "hostIP")]
    host_ip: Option<IpAddr>,
}

impl Keys {
    /// The backend that the keys themselves call for.
    fn implied_backend(&self) -> Result<Option<Backend>> {
        let mut implied = self.backend.map(|backend| (backend, "backend"));
        let of_conditions = [
            ("conditionsV4", &self.conditions_v4),
            ("conditionsV6", &self.conditions_v6),
        ]
        .map(|(key, words)| {
            let syntax = |first: &String| {
                if first.starts_with(['-', '!']) {
                    Backend::Iptables
                } else {
                    Backend::Nftables
                }
            };
            words.first().map(|first| (syntax(first), key))
        });
        let of_chain = self
            .external_set_mark_chain
            .as_ref()
            .map(|_| (Backend::Iptables, "externalSetMarkChain"));
        for (backend, key) in of_conditions.into_iter().chain([of_chain]).flatten() {
            if let Some((_, other)) = implied.filter(|(chosen, _)| *chosen != backend) {
                let name = if backend == Backend::Iptables {
                    "iptables"
                } else {
                    "nftables"
                };
                return Err(Error::config(
                    key,
                    format!(
                        "is for the {name} backend, but {other} calls for the other one; make them agree"
                    ),
                ));
            }
            implied = Some((backend, key));
        }
        Ok(implied.map(|(backend, _)| backend))
    }

    fn validate(&self) -> Result<()> {
        if self.mark_masq_bit.is_some_and(|bit| bit > 31) {
            return Err(Error::config("markMasqBit", "is out of range; use 0 to 31"));
        }
        if let Some(chain) = &self.external_set_mark_chain {
            iptables::check_chain_name("externalSetMarkChain", chain)?;
            if self.mark_masq_bit.is_some() {
                return Err(Error::config(
                    "markMasqBit",
                    "cannot be set together with externalSetMarkChain; choose one",
                ));
            }
        }
        for (key, words) in [
            ("conditionsV4", &self.conditions_v4),
            ("conditionsV6", &self.conditions_v6),
        ] {
            let (text, for_nft) = (
                words.join(" "),
                words
                    .first()
                    .is_some_and(|first| !first.starts_with(['-', '!'])),
            );
            if text.contains(char::is_control) || (for_nft && !stays_in_one_rule(&text)) {
                return Err(Error::config(
                    key,
                    format!(
                        "{} would end the rule; give only matches, on one line",
                        quoted(&text)
                    ),
                ));
            }
        }
        Ok(())
    }
}

/// Whether nft would read all of `text` as part of the rule that it is put in.
fn stays_in_one_rule(text: &str) -> bool {
    let unquoted = text.split('"').step_by(2).flat_map(str::chars);
    let depth = unquoted.into_iter().try_fold(0u32, |depth, c| match c {
        ';' | '#' | '\\' => None,
        '{' => Some(depth + 1),
        '}' => depth.checked_sub(1),
        _ => Some(depth),
    });
    depth == Some(0) && text.matches('"').count().is_multiple_of(2)
}

/// The ports to publish for a pod with `addresses`, and whether their backend is only the default.
pub fn read(call: &Call, addresses: &[Cidr], preferred: Option<Backend>) -> Result<(Ports, bool)> {
    let mut keys: Keys = call.typed()?;
    for words in [&mut keys.conditions_v4, &mut keys.conditions_v6] {
        if words.iter().all(String::is_empty) {
            words.clear();
        }
    }
    keys.validate()?;
    let asked = keys.implied_backend()?;
    let mappings = keys
        .runtime_config
        .port_mappings
        .iter()
        .map(|entry| Mapping {
            protocol: entry.protocol.unwrap_or_default(),
            host_ip: entry.host_ip.map(|ip| ip.to_canonical()),
            host_port: entry.host_port.get(),
            container_port: entry.container_port.get(),
        });
    let mut seen = std::collections::HashSet::new();
    let ports = Ports {
        backend: asked.or(preferred).unwrap_or(Backend::Nftables),
        asked,
        mappings: mappings
            .filter(|mapping| seen.insert((mapping.protocol, mapping.host_ip, mapping.host_port)))
            .collect(),
        targets: [true, false]
            .into_iter()
            .filter_map(|ipv4| {
                addresses
                    .iter()
                    .copied()
                    .find(|address| address.is_ipv4() == ipv4)
            })
            .collect(),
        snat: keys.snat.unwrap_or(true),
        masq_all: keys.masq_all,
        mark_bit: keys.mark_masq_bit.unwrap_or(DEFAULT_MARK_BIT),
        mark_chain: keys.external_set_mark_chain,
        conditions_v4: keys.conditions_v4,
        conditions_v6: keys.conditions_v6,
        order: 0,
    };
    Ok((ports, asked.is_none()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_condition_cannot_start_another_command() {
        assert!(super::stays_in_one_rule(
            "ip saddr { 10.0.0.1, 10.0.0.2 } iifname \"a;b\""
        ));
        for text in [
            "accept; flush ruleset",
            "} table x {",
            "iifname \"a",
            "counter #",
        ] {
            assert!(!super::stays_in_one_rule(text), "{text}");
        }
    }
}
