//! The portmap plugin's keys.

use std::collections::HashSet;
use std::net::IpAddr;
use std::num::NonZeroU16;

use cleat_cni::text::quoted;
use cleat_cni::{Call, Cidr, Error, Result};
use cleat_engine::node::Backend;
use cleat_engine::record::{Mapping, Ports, Protocol, Ranges};
use cleat_engine::rules::iptables;
use cleat_net::Family;
use serde::{Deserialize, Deserializer};

const DEFAULT_MARK_BIT: u8 = 13;
/// Each source range needs a rule or an element for each port.
const MOST_PORTS_TIMES_RANGES: usize = 1 << 17;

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
    #[serde(deserialize_with = "given_ranges")]
    source_ranges: Option<Ranges>,
    runtime_config: Runtime,
}

/// Other optional keys take `""` for no value. Here a template's unset variable would open the ports.
fn given_ranges<'de, D: Deserializer<'de>>(
    input: D,
) -> std::result::Result<Option<Ranges>, D::Error> {
    Ok(Some(Ranges::deserialize(input)?))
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

/// The ports to publish for a pod with `addresses`. `preferred` is the node's backend, which counts
/// if the config calls for none.
pub fn ports(call: &Call, addresses: &[Cidr], preferred: Option<Backend>) -> Result<Ports> {
    let keys = Keys::read(call)?;
    let asked = keys.backend_called_for()?;
    let first_ipv4 = addresses.iter().find(|address| address.is_ipv4());
    let first_ipv6 = addresses.iter().find(|address| !address.is_ipv4());
    Ok(Ports {
        backend: asked.or(preferred).unwrap_or(Backend::Nftables),
        asked,
        mappings: keys.mappings(),
        targets: [first_ipv4, first_ipv6]
            .into_iter()
            .flatten()
            .copied()
            .collect(),
        snat: keys.snat.unwrap_or(true),
        masq_all: keys.masq_all,
        mark_bit: keys.mark_masq_bit.unwrap_or(DEFAULT_MARK_BIT),
        mark_chain: keys.external_set_mark_chain,
        conditions_v4: keys.conditions_v4,
        conditions_v6: keys.conditions_v6,
        source_ranges: keys.source_ranges,
        order: 0,
    })
}

impl Keys {
    fn read(call: &Call) -> Result<Keys> {
        let mut keys: Keys = call.typed()?;
        for words in [&mut keys.conditions_v4, &mut keys.conditions_v6] {
            if words.iter().all(String::is_empty) {
                words.clear();
            }
        }
        if keys.mark_masq_bit.is_some_and(|bit| bit > 31) {
            return Err(Error::config("markMasqBit", "is out of range; use 0 to 31"));
        }
        if let Some(chain) = &keys.external_set_mark_chain {
            iptables::check_chain_name("externalSetMarkChain", chain)?;
            if keys.mark_masq_bit.is_some() {
                let problem = "cannot be set together with externalSetMarkChain; choose one";
                return Err(Error::config("markMasqBit", problem));
            }
        }
        check_conditions("conditionsV4", &keys.conditions_v4)?;
        check_conditions("conditionsV6", &keys.conditions_v6)?;
        keys.check_source_ranges()?;
        Ok(keys)
    }

    fn check_source_ranges(&self) -> Result<()> {
        let Some(ranges) = &self.source_ranges else {
            return Ok(());
        };
        ranges.check("sourceRanges")?;
        let range_count = ranges.of(Family::V4).len() + ranges.of(Family::V6).len();
        let port_count = self.runtime_config.port_mappings.len();
        if range_count * port_count > MOST_PORTS_TIMES_RANGES {
            let problem = format!(
                "{range_count} ranges for {port_count} ports need more than \
                 {MOST_PORTS_TIMES_RANGES} rules; merge the ranges, or publish fewer ports"
            );
            return Err(Error::config("sourceRanges", problem));
        }
        Ok(())
    }

    /// Of several entries for one host port, the first counts.
    fn mappings(&self) -> Vec<Mapping> {
        let mut mappings = Vec::new();
        let mut seen = HashSet::new();
        for entry in &self.runtime_config.port_mappings {
            let mapping = Mapping {
                protocol: entry.protocol.unwrap_or_default(),
                host_ip: entry.host_ip.map(|ip| ip.to_canonical()),
                host_port: entry.host_port.get(),
                container_port: entry.container_port.get(),
            };
            if seen.insert((mapping.protocol, mapping.host_ip, mapping.host_port)) {
                mappings.push(mapping);
            }
        }
        mappings
    }

    /// Several keys can call for a backend, and they must agree.
    fn backend_called_for(&self) -> Result<Option<Backend>> {
        let of_mark_chain = self.external_set_mark_chain.as_ref();
        let wishes = [
            ("backend", self.backend),
            ("conditionsV4", syntax_of(&self.conditions_v4)),
            ("conditionsV6", syntax_of(&self.conditions_v6)),
            (
                "externalSetMarkChain",
                of_mark_chain.map(|_| Backend::Iptables),
            ),
        ];
        let mut chosen: Option<(&str, Backend)> = None;
        for (key, wish) in wishes {
            let Some(backend) = wish else {
                continue;
            };
            if let Some((other_key, other_backend)) = chosen
                && other_backend != backend
            {
                let name = match backend {
                    Backend::Iptables => "iptables",
                    Backend::Nftables => "nftables",
                };
                let problem = format!(
                    "is for the {name} backend, but {other_key} calls for the other one; make them \
                     agree"
                );
                return Err(Error::config(key, problem));
            }
            chosen = Some((key, backend));
        }
        Ok(chosen.map(|(_, backend)| backend))
    }
}

/// The backend in whose syntax some conditions are written.
fn syntax_of(conditions: &[String]) -> Option<Backend> {
    if conditions.first()?.starts_with(['-', '!']) {
        Some(Backend::Iptables)
    } else {
        Some(Backend::Nftables)
    }
}

/// Conditions become part of a rule, and must not be able to start another command.
fn check_conditions(key: &str, conditions: &[String]) -> Result<()> {
    let text = conditions.join(" ");
    let is_for_nft = syntax_of(conditions) == Some(Backend::Nftables);
    if text.contains(char::is_control) || (is_for_nft && !stays_in_one_rule(&text)) {
        let text = quoted(&text);
        let problem = format!("{text} would end the rule; give only matches, on one line");
        return Err(Error::config(key, problem));
    }
    Ok(())
}

/// Whether nft would read all of `text` as part of the rule that it is put in.
fn stays_in_one_rule(text: &str) -> bool {
    let mut in_quotes = false;
    let mut open_braces = 0usize;
    for character in text.chars() {
        match character {
            '"' => in_quotes = !in_quotes,
            _ if in_quotes => {}
            ';' | '#' | '\\' => return false,
            '{' => open_braces += 1,
            '}' if open_braces == 0 => return false,
            '}' => open_braces -= 1,
            _ => {}
        }
    }
    !in_quotes && open_braces == 0
}

#[cfg(test)]
mod tests {
    use super::stays_in_one_rule;

    #[test]
    fn a_condition_cannot_start_another_command() {
        let harmless = "ip saddr { 10.0.0.1, 10.0.0.2 } iifname \"a;b\"";
        assert!(stays_in_one_rule(harmless));
        for text in [
            "accept; flush ruleset",
            "} table x {",
            "iifname \"a",
            "counter #",
        ] {
            assert!(!stays_in_one_rule(text), "{text}");
        }
    }
}
