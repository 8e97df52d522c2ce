//! Sysctl names from a config: where they lead, and whether the node's allowlist permits them.

use cleat_cni::text::{self, quoted};
use cleat_cni::{Error, Result};
use regex_lite::Regex;

const ALLOWLIST: &str = "/etc/cni/tuning/allowlist.conf";

/// The path below /proc/sys/net that `key` names. Dots and slashes both separate, so no part can be `..`.
pub fn path(key: &str, ifname: &str) -> Result<String> {
    let parts: Vec<&str> = key
        .strip_prefix('/')
        .unwrap_or(key)
        .split(['.', '/'])
        .collect();
    match &parts[..] {
        ["net", rest @ ..]
            if !rest.is_empty()
                && !rest
                    .iter()
                    .any(|part| part.is_empty() || part.contains(char::is_control)) =>
        {
            Ok(rest.join("/").replacen("IFNAME", ifname, 1))
        }
        _ => Err(Error::config(
            "sysctl",
            format!(
                "{} is not a network sysctl; use a name like net.core.somaxconn",
                quoted(key)
            ),
        )),
    }
}

/// If the allowlist exists, each key must match one of its lines, which are regular expressions.
pub fn check_allowed<'a>(mut keys: impl ExactSizeIterator<Item = &'a String>) -> Result<()> {
    let Some(contents) = (keys.len() > 0)
        .then(|| text::read_file(ALLOWLIST.as_ref()))
        .transpose()?
        .flatten()
    else {
        return Ok(());
    };
    let compile = |(number, line)| {
        Regex::new(line).map_err(|error| {
            Error::config(
                ALLOWLIST,
                format!("line {number}: {error}; correct the expression"),
            )
        })
    };
    let patterns: Vec<Regex> = text::lines(&contents)
        .filter(|(_, line)| !line.starts_with('#'))
        .map(compile)
        .collect::<Result<_>>()?;
    match keys.find(|key| !patterns.iter().any(|pattern| pattern.is_match(key))) {
        Some(key) => Err(Error::config(
            "sysctl",
            format!(
                "{} is not allowed; add it to {ALLOWLIST}, or remove it",
                quoted(key)
            ),
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_name_leads_outside_the_net_tree() {
        assert_eq!(
            super::path("net.ipv4.conf.IFNAME.arp_filter", "eth0.5").unwrap(),
            "ipv4/conf/eth0.5/arp_filter"
        );
        for key in [
            "kernel.panic",
            "net/../kernel/panic",
            "net...kernel.panic",
            "net",
            "netfilter.x",
            "net.a\0",
        ] {
            assert!(super::path(key, "eth0").is_err(), "{key}");
        }
    }
}
