//! What can stop a pod's packets on this node, and is not followed.

use std::collections::BTreeSet;

use cleat_cni::{Result, text};
use cleat_net::ipsec;

use super::map::Map;
use crate::output::listed;

/// The kernel's defaults, and the rate limit of bandwidth.
const HARMLESS_QDISCS: [&str; 7] = [
    "noqueue",
    "noop",
    "mq",
    "pfifo_fast",
    "fq_codel",
    "fq",
    "tbf",
];

/// Notes each in the survey, as unchecked.
pub fn note_blind_spots(map: &Map) -> Result<()> {
    let survey = map.survey;
    if map.stations.is_empty() {
        return Ok(());
    }
    if ipsec::has_policies()? {
        survey.note_unchecked("what the node's IPsec policies do; see: ip xfrm policy".into());
    }
    let mut on_the_way = BTreeSet::new();
    for station in &map.stations {
        on_the_way.extend(station.bridge.map(|bridge| bridge.index));
        let is_shaped = station.network.is_some_and(|it| it.has_plugin("bandwidth"));
        if !is_shaped {
            on_the_way.insert(station.host_link.index);
        }
    }
    let mut qdiscs = survey.node.rtnl()?.qdisc_kinds()?;
    qdiscs.retain(|(link, kind)| on_the_way.contains(link) && !HARMLESS_QDISCS.contains(&&**kind));
    let Some(first) = qdiscs.first().and_then(|(link, _)| survey.link_at(*link)) else {
        return Ok(());
    };
    let kinds: BTreeSet<&String> = qdiscs.iter().map(|(_, kind)| kind).collect();
    survey.note_unchecked(format!(
        "what the qdiscs {} on the pods' links do; see: tc -s qdisc show dev {}",
        listed(kinds),
        text::shell_word(&first.name)
    ));
    Ok(())
}
