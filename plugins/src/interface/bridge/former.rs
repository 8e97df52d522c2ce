//! What is still known of a bridge that has been deleted under running pods.

use cleat_cni::{Mac, Outcome, Result};
use cleat_engine::attach::gateway::Ledger;
use cleat_engine::driver::Expected;
use cleat_engine::node::Node;
use cleat_engine::record::{Record, names};
use cleat_net::rtnl::Link;

use super::config::Keys;

/// Whether the pod's gateway was another machine. Then the bridge was the admin's, with an uplink.
pub fn led_to_a_router(keys: &Keys, expected: &Expected) -> Result<bool> {
    let mut gateways = expected.result.ips.iter().filter_map(|ip| ip.gateway);
    if !keys.is_gateway() {
        // host-local names a gateway even where there is none, but then no route uses it.
        return Ok(gateways.next().is_some() && !expected.result.routes.is_empty());
    }
    let mut routers = Vec::new();
    for claim in expected.host_link.map(names::claims_of).unwrap_or_default() {
        let bridge = Link {
            index: claim.bridge,
            ..Link::default()
        };
        routers.extend(Ledger::load_or_empty(expected.node, &bridge)?.routers);
    }
    Ok(gateways.any(|gateway| routers.contains(&gateway)))
}

/// The MAC by which a pod knows the bridge.
pub fn mac_in(result: &Outcome, bridge: &str) -> Option<Mac> {
    let mut interfaces = result.interfaces.iter();
    let listed = interfaces.find(|listed| listed.name == bridge && listed.sandbox.is_none())?;
    listed.mac.as_ref()?.parse().ok()
}

/// The records of the pods whose host links were ports of the bridge, and are now nobody's.
pub fn detached_pods(node: &Node, bridge: &str) -> Result<Vec<Record>> {
    let mut detached = Vec::new();
    for record in Record::all(node)? {
        let was_a_port = record.device.as_ref().and_then(|it| it.bridge()) == Some(bridge);
        if was_a_port
            && record
                .tag()
                .host_link(node)?
                .is_some_and(|link| link.master.is_none())
        {
            detached.push(record);
        }
    }
    Ok(detached)
}

/// The MAC by which the detached pods know the bridge.
pub fn mac(node: &Node, bridge: &str) -> Result<Option<Mac>> {
    let mut pods = detached_pods(node, bridge)?.into_iter();
    Ok(pods.find_map(|record| mac_in(&record.calls.result()?, bridge)))
}
