//! Sysctl names from a config: where they lead, and whether the node's allowlist permits them.

use std::collections::BTreeMap;

use cleat_cni::text::{self, quoted};
use cleat_cni::{Error, Result};
use regex_lite::Regex;

const ALLOWLIST: &str = "/etc/cni/tuning/allowlist.conf";

/// The path below /proc/sys/net that `key` names. Dots and slashes both separate its parts, so no
/// part can be `..`.
pub fn path(key: &str, ifname: &str) -> Result<String> {
    let relative = key.strip_prefix('/').unwrap_or(key);
    let parts: Vec<&str> = relative.split(['.', '/']).collect();
    let is_plain = |part: &&str| !part.is_empty() && !part.contains(char::is_control);
    if let ["net", rest @ ..] = &parts[..]
        && !rest.is_empty()
        && rest.iter().all(is_plain)
    {
        return Ok(rest.join("/").replacen("IFNAME", ifname, 1));
    }
    let key = quoted(key);
    let problem = format!("{key} is not a network sysctl; use a name like net.core.somaxconn");
    Err(Error::config("sysctl", problem))
}

/// If the allowlist exists, each key must match one of its lines.
pub fn check_allowed(sysctls: &BTreeMap<String, String>) -> Result<()> {
    if sysctls.is_empty() {
        return Ok(());
    }
    let Some(contents) = text::read_file(ALLOWLIST.as_ref())? else {
        return Ok(());
    };
    let patterns = parse_allowlist(&contents)?;
    for key in sysctls.keys() {
        if !patterns.iter().any(|pattern| pattern.is_match(key)) {
            let key = quoted(key);
            let problem = format!("{key} is not allowed; add it to {ALLOWLIST}, or remove it");
            return Err(Error::config("sysctl", problem));
        }
    }
    Ok(())
}

/// Each line is a regular expression, or a comment.
fn parse_allowlist(contents: &str) -> Result<Vec<Regex>> {
    let mut patterns = Vec::new();
    for (number, line) in text::lines(contents) {
        if line.starts_with('#') {
            continue;
        }
        match Regex::new(line) {
            Ok(pattern) => patterns.push(pattern),
            Err(error) => {
                let problem = format!("line {number}: {error}; correct the expression");
                return Err(Error::config(ALLOWLIST, problem));
            }
        }
    }
    Ok(patterns)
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
