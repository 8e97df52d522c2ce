//! Kernel tables that drop packets when they are full.

use cleat_cni::Result;
use cleat_net::{Family, sysctl};

use super::{Finding, Findings};
use crate::survey::Survey;

pub fn is_nearly_full(used: u128, limit: u128) -> bool {
    used >= limit - limit / 10
}

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let number = |name: &str| sysctl::read(name).ok()?.parse::<u32>().ok();
    let limit = "netfilter/nf_conntrack_max";
    let flows = number("netfilter/nf_conntrack_count").zip(number(limit));
    findings.extend(nearly_full("conntrack-full", "conntrack", limit, flows));
    for family in Family::BOTH {
        // Only the machine's first namespace has this file. Netlink tells any other the same limit.
        let limit = format!("{}/neigh/default/gc_thresh3", family.pick("ipv4", "ipv6"));
        let table = survey
            .node
            .rtnl()?
            .neighbour_table(family)?
            .map(|(used, most)| (used, number(&limit).unwrap_or(most)));
        findings.extend(nearly_full(
            "neighbours-full",
            family.pick("IPv4 neighbour", "IPv6 neighbour"),
            &limit,
            table,
        ));
    }
    Ok(())
}

fn nearly_full(
    check: &'static str,
    table: &str,
    setting: &str,
    usage: Option<(u32, u32)>,
) -> Option<Finding<'static>> {
    let (used, limit) = usage
        .filter(|(used, limit)| *limit > 0 && is_nearly_full((*used).into(), (*limit).into()))?;
    let setting = sysctl::dotted(setting);
    Some(Finding {
        check,
        what: format!("The {table} table is nearly full"),
        evidence: format!("it has {used} entries, and {setting} is {limit}"),
        affected: "every pod and the node: once it is full, new connections are dropped at random"
            .into(),
        remedy: format!(
            "sysctl -w {setting}={}, and keep it in /etc/sysctl.d",
            2 * u64::from(limit.max(used))
        ),
        ..Finding::default()
    })
}
