//! Calls that no rule drops, and that fail because NAT has not happened or has led nowhere.

use cleat_cni::Result;
use cleat_engine::difference::Part;

use super::inside::is_listened_for;
use super::pods::Pods;
use crate::firewall::Packet;
use crate::journey::{Map, Obstacle, Party, Station, Stop, Way};
use crate::output::FIX_COMMAND;

/// `way` has come back to its sender, and `call` is its first packet.
pub fn in_vain<'a>(map: &Map, pods: &Pods, way: &Way, call: &Packet) -> Result<Option<Stop<'a>>> {
    let (Party::Pod(sender), None) = (way.party, &way.stop) else {
        return Ok(None);
    };
    match way.receiver {
        Some(Party::Outside(link)) if link.master.is_none() => unmasqueraded(pods, way, sender),
        Some(Party::Node) => unanswered(map, way, call),
        _ => Ok(None),
    }
}

/// The admin may have exempted the destination, so only a lost rule counts.
fn unmasqueraded<'a>(pods: &Pods, way: &Way, sender: &Station) -> Result<Option<Stop<'a>>> {
    if !sender.is_masqueraded() || way.packet.flow.has_snat() {
        return Ok(None);
    }
    let differences = pods.differences(sender.entry)?;
    let lost = differences.into_iter().find(|it| it.part == Part::Rules);
    Ok(lost.map(|lost| {
        let text = format!("it leaves with the pod's own address: {}", lost.text);
        stop(text, FIX_COMMAND.into())
    }))
}

/// A closed port of the node is no obstacle, unless the call was meant for something else.
fn unanswered<'a>(map: &Map, way: &Way, call: &Packet) -> Result<Option<Stop<'a>>> {
    let arrived = way.packet.flow.translated.destination;
    if is_listened_for(call.protocol, arrived)? {
        return Ok(None);
    }
    if let Some(redirection) = way.redirection() {
        let text = format!("no program listens on {arrived}, where it has been sent");
        let remedy = format!("start that program, or delete {}", redirection.cause());
        return Ok(Some(stop(text, remedy)));
    }
    for station in &map.stations {
        for port in station.entry.ports() {
            if port.protocol == call.protocol
                && port.host_port == arrived.port()
                && port.only_on().is_none_or(|ip| ip == arrived.ip())
                && station.address(call.family()).is_some()
            {
                let pod = station.entry.name();
                let text = format!("no rule takes it to {pod}, which has the host port {port}");
                return Ok(Some(stop(text, "see: cleat doctor".into())));
            }
        }
    }
    Ok(None)
}

fn stop<'a>(text: String, remedy: String) -> Stop<'a> {
    Stop::Blocked {
        obstacle: Obstacle::LostNat,
        text,
        remedy,
    }
}
