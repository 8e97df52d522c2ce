//! Kernel tables that drop packets when they are full.

use cleat_cni::Result;
use cleat_net::{Family, sysctl};

use super::capacity::is_nearly_full;
use super::finding::{Finding, Findings};
use crate::survey::Survey;

const CONNTRACK_COUNT: &str = "netfilter/nf_conntrack_count";
const CONNTRACK_MAX: &str = "netfilter/nf_conntrack_max";

struct KernelTable {
    check: &'static str,
    name: &'static str,
    used: u32,
    /// Zero means that there is no limit.
    limit: u32,
    /// The sysctl that sets the limit.
    setting: String,
}

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    if let Some(table) = conntrack_table() {
        check_table(&table, findings);
    }
    for family in Family::BOTH {
        if let Some(table) = neighbour_table(survey, family)? {
            check_table(&table, findings);
        }
    }
    Ok(())
}

fn conntrack_table() -> Option<KernelTable> {
    Some(KernelTable {
        check: "conntrack-full",
        name: "conntrack",
        used: read_number(CONNTRACK_COUNT)?,
        limit: read_number(CONNTRACK_MAX)?,
        setting: CONNTRACK_MAX.into(),
    })
}

fn neighbour_table(survey: &Survey, family: Family) -> Result<Option<KernelTable>> {
    let Some((used, netlink_limit)) = survey.node.rtnl()?.neighbour_table(family)? else {
        return Ok(None);
    };
    // Only the machine's first namespace has this sysctl. In any other, netlink tells the limit.
    let setting = format!("{}/neigh/default/gc_thresh3", family.pick("ipv4", "ipv6"));
    Ok(Some(KernelTable {
        check: "neighbours-full",
        name: family.pick("IPv4 neighbour", "IPv6 neighbour"),
        used,
        limit: read_number(&setting).unwrap_or(netlink_limit),
        setting,
    }))
}

fn read_number(setting: &str) -> Option<u32> {
    sysctl::read(setting).ok()?.parse().ok()
}

fn check_table(table: &KernelTable, findings: &mut Findings) {
    let KernelTable { used, limit, .. } = *table;
    if limit == 0 || !is_nearly_full(used.into(), limit.into()) {
        return;
    }
    let setting = sysctl::dotted(&table.setting);
    let doubled = 2 * u64::from(limit.max(used));
    findings.push(Finding {
        check: table.check,
        what: format!("The {} table is nearly full", table.name),
        evidence: format!("it has {used} entries, and {setting} is {limit}"),
        affected: "every pod and the node: once it is full, new connections are dropped at random"
            .into(),
        remedy: format!("sysctl -w {setting}={doubled}, and keep it in /etc/sysctl.d"),
        ..Finding::default()
    });
}
