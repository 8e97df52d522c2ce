//! Reading the name of a Kubernetes Service from the rules of kube-proxy that a packet has met.

use crate::firewall::{Applied, Decision};

/// The maps that kube-proxy's nftables mode has for Services with nothing behind them.
const MAPS_WITHOUT_ENDPOINTS: [&str; 2] = ["no-endpoint-services", "no-endpoint-nodeports"];
/// How the names of its chains for one Service begin. A hash and a dash follow, and then the name.
const CHAINS_OF_A_SERVICE: [&str; 4] = ["service-", "local-", "external-", "endpoint-"];

pub struct Service {
    /// `namespace/name`.
    pub name: String,
    pub is_node_port: bool,
    /// `no endpoints` or `no local endpoints`.
    pub lacks: Option<&'static str>,
}

/// The Service whose rules have made the decision.
pub fn service_of(decision: &Decision) -> Option<Service> {
    let mut path = decision.path.iter();
    let is_node_port = path.any(|applied| {
        let map = applied.member.as_ref().map(|member| member.map.as_str());
        applied.rule.chain == "KUBE-NODEPORTS" || map.is_some_and(|map| map.ends_with("nodeports"))
    });
    let mut latest_first = decision.path.iter().rev().enumerate();
    let found =
        latest_first.find_map(
            |(later_rules, applied)| match decision.table.name.as_str() {
                "kube-proxy" => in_nftables(applied, later_rules),
                _ => in_iptables(applied),
            },
        )?;
    Some(Service {
        is_node_port,
        ..found
    })
}

/// A comment there begins with `namespace/name:port`.
fn in_iptables(applied: &Applied) -> Option<Service> {
    let comment = &applied.rule.comment;
    if !applied.rule.chain.starts_with("KUBE-") {
        return None;
    }
    let name = comment.split([' ', ':']).next()?;
    let mut lacks = ["no endpoints", "no local endpoints"].into_iter();
    name.contains('/').then(|| Service {
        name: name.into(),
        is_node_port: false,
        lacks: lacks.find(|words| comment.ends_with(words)),
    })
}

fn in_nftables(applied: &Applied, later_rules: usize) -> Option<Service> {
    if let Some(member) = &applied.member
        && MAPS_WITHOUT_ENDPOINTS.contains(&member.map.as_str())
    {
        // Where the whole cluster has none, the map leads on to a rule that rejects.
        let lacks = match later_rules {
            0 => "no local endpoints",
            _ => "no endpoints",
        };
        return Some(Service {
            name: member.comment.split(':').next()?.into(),
            is_node_port: false,
            lacks: Some(lacks),
        });
    }
    let chain = &applied.rule.chain;
    let mut prefixes = CHAINS_OF_A_SERVICE.into_iter();
    let rest = prefixes.find_map(|prefix| chain.strip_prefix(prefix))?;
    let (_hash, path) = rest.split_once('-')?;
    let (namespace, rest) = path.split_once('/')?;
    let (name, _port) = rest.split_once('/')?;
    Some(Service {
        name: format!("{namespace}/{name}"),
        is_node_port: false,
        lacks: None,
    })
}
