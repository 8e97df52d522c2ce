//! Calls that are meant for a Service, and that no rule of kube-proxy's takes to an endpoint.

use cleat_cni::{Cidr, Result};

use crate::firewall::{Decision, Firewall, Packet};
use crate::journey::{Obstacle, Party, Stop, Way};
use crate::kube_proxy::{self, Rules};

/// The service ranges of kubeadm and k3s. In its iptables mode, kube-proxy leaves no trace of the range.
const USUAL_RANGES: [&str; 2] = ["10.96.0.0/12", "10.43.0.0/16"];
pub const SEE_SERVICES: &str = "see: kubectl get services --all-namespaces";

/// In its nftables mode, kube-proxy itself stops a call to a wrong port or address.
pub fn mistake_behind(drop: &Decision) -> Option<&'static str> {
    let rule = drop.rule().filter(|it| it.chain == "cluster-ips-check")?;
    Some(if rule.comment.contains("invalid ports") {
        "the Service at this address has no port of this number and protocol"
    } else {
        "no Service has this address"
    })
}

/// Why the call is in vain, if it is for a Service and has been routed like any other.
pub fn in_vain<'a>(firewall: &Firewall, way: &Way<'a>, call: &Packet) -> Result<Option<Stop<'a>>> {
    let has_arrived = matches!(way.receiver, Some(Party::Pod(_) | Party::Node));
    let is_dropped = matches!(way.stop, Some(Stop::Dropped(_))) && !way.packet.is_answer;
    if way.redirection().is_some() || has_arrived || is_dropped {
        return Ok(None);
    }
    let ip = call.destination();
    let blocked = |text: String, remedy: &str| {
        Ok(Some(Stop::Blocked {
            obstacle: Obstacle::Nobody,
            text,
            remedy: remedy.into(),
        }))
    };
    let services = kube_proxy::services_in_iptables(firewall);
    let mut ranges = USUAL_RANGES.iter().filter_map(|it| it.parse::<Cidr>().ok());
    let range = ranges.find(|range| range.contains(ip));
    let service = services.iter().find(|(address, _)| *address == ip);

    if kube_proxy::rules(firewall, call.family()) != Rules::InPlace {
        if (range.is_some() || service.is_some())
            && let Some(sign) = kube_proxy::sign_of_life()?
        {
            let text = format!("no rule takes {ip} to a Service: {sign}, but its rules are gone");
            return blocked(text, kube_proxy::REMEDY);
        }
        return Ok(None);
    }
    if let Some((_, name)) = service {
        let port = format!("{}/{}", call.ends.destination.port(), call.protocol.name());
        return blocked(
            format!("{ip} is the Service {name}, which has no port {port}"),
            SEE_SERVICES,
        );
    }
    if range.is_some_and(|range| services.iter().any(|(address, _)| range.contains(*address))) {
        return blocked(format!("no Service has the address {ip}"), SEE_SERVICES);
    }
    Ok(None)
}
