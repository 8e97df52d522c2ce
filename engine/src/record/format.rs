//! A record as a line of JSON, in format 1.
//!
//! Every release reads what every other wrote. So a new key is optional, is left out when it says
//! nothing, and does not change what the older keys mean.

use std::net::IpAddr;
use std::path::PathBuf;

use cleat_cni::{Attachment, Cidr, Mac};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::calls::Calls;
use super::contents::Record;
use super::device::Device;
use super::firewall::Firewall;
use super::ports::Ports;
use super::ranges::Ranges;
use super::routing::Routing;
use crate::node::Backend;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    format: u32,
    owner: Attachment,
    pod: Option<String>,
    netns: String,
    nsid: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stamp: Option<i32>,
    foreign_link: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lacks_interface: bool,
    created: u64,
    addresses: Vec<Cidr>,
    /// A reader may take the pod for dead when the host link is gone, so no other device goes here.
    #[serde(rename = "wire")]
    veth: Option<Veth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    in_pod: Option<InPod>,
    masquerade: Option<Backend>,
    #[serde(default, skip_serializing_if = "Ranges::is_empty")]
    unmasqueraded: Ranges,
    spoof_guard: Option<Mac>,
    ports: Option<Ports>,
    /// Ports with source ranges. Under `ports`, a reader that knows no ranges would make them public.
    #[serde(skip_serializing_if = "Option::is_none")]
    private_ports: Option<Ports>,
    firewall: Option<Firewall>,
    #[serde(default, skip_serializing_if = "Routing::is_empty")]
    routing: Routing,
    shaped: bool,
    stale_flows: bool,
    files: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    rebuilt: bool,
    #[serde(default, skip_serializing_if = "Calls::is_empty")]
    calls: Calls,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Veth {
    /// `None` for a routed veth.
    bridge: Option<String>,
    gateway_link: Option<String>,
    gateways: Vec<IpAddr>,
    store: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct InPod {
    kind: String,
    details: Value,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unfinished: bool,
    gateways: Vec<IpAddr>,
    store: Option<PathBuf>,
}

impl Record {
    /// Reads a record's file, in which the last whole line counts.
    pub fn parse(contents: &[u8]) -> Option<Record> {
        for text in contents.rsplit(|byte| *byte == b'\n') {
            if let Ok(line) = serde_json::from_slice::<Line>(text)
                && line.format == FORMAT
            {
                return Some(line.into_record());
            }
        }
        None
    }

    /// Fails only for a path that is not UTF-8.
    pub fn to_line(&self) -> serde_json::Result<String> {
        serde_json::to_string(&Line::of(self.clone()))
    }
}

impl Line {
    fn of(record: Record) -> Line {
        let mut line = Line {
            format: FORMAT,
            owner: record.owner,
            pod: record.pod,
            netns: record.netns,
            nsid: record.nsid,
            stamp: record.stamp,
            foreign_link: record.foreign_link,
            lacks_interface: record.lacks_interface,
            created: record.created,
            addresses: record.addresses,
            veth: None,
            in_pod: None,
            masquerade: record.masquerade,
            unmasqueraded: record.unmasqueraded,
            spoof_guard: record.spoof_guard,
            ports: record.ports,
            private_ports: None,
            firewall: record.firewall,
            routing: record.routing,
            shaped: record.shaped,
            stale_flows: record.stale_flows,
            files: record.files,
            rebuilt: record.rebuilt,
            calls: record.calls,
        };
        line.private_ports = line.ports.take_if(|ports| ports.source_ranges.is_some());
        match record.device {
            None => {}
            Some(Device::BridgedVeth {
                bridge,
                gateway_link,
            }) => {
                line.veth = Some(Veth {
                    bridge: Some(bridge),
                    gateway_link: Some(gateway_link),
                    gateways: record.gateways,
                    store: record.store,
                });
            }
            Some(Device::RoutedVeth) => {
                line.veth = Some(Veth {
                    bridge: None,
                    gateway_link: None,
                    gateways: record.gateways,
                    store: record.store,
                });
            }
            Some(Device::InPod { kind, details }) => {
                line.in_pod = Some(InPod {
                    kind,
                    details,
                    unfinished: record.unfinished,
                    gateways: record.gateways,
                    store: record.store,
                });
            }
        }
        line
    }

    fn into_record(self) -> Record {
        let mut record = Record {
            owner: self.owner,
            pod: self.pod,
            netns: self.netns,
            nsid: self.nsid,
            stamp: self.stamp,
            created: self.created,
            device: None,
            unfinished: false,
            foreign_link: self.foreign_link,
            lacks_interface: self.lacks_interface,
            addresses: self.addresses,
            gateways: Vec::new(),
            store: None,
            masquerade: self.masquerade,
            unmasqueraded: self.unmasqueraded,
            spoof_guard: self.spoof_guard,
            ports: self.ports.or(self.private_ports),
            firewall: self.firewall,
            routing: self.routing,
            shaped: self.shaped,
            stale_flows: self.stale_flows,
            files: self.files,
            rebuilt: self.rebuilt,
            calls: self.calls,
        };
        if let Some(veth) = self.veth {
            record.device = Some(match veth.bridge {
                Some(bridge) => Device::BridgedVeth {
                    gateway_link: veth.gateway_link.unwrap_or_else(|| bridge.clone()),
                    bridge,
                },
                None => Device::RoutedVeth,
            });
            record.gateways = veth.gateways;
            record.store = veth.store;
        } else if let Some(in_pod) = self.in_pod {
            record.device = Some(Device::InPod {
                kind: in_pod.kind,
                details: in_pod.details,
            });
            record.unfinished = in_pod.unfinished;
            record.gateways = in_pod.gateways;
            record.store = in_pod.store;
        }
        record
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("format-1.json");

    #[test]
    fn format_1_opens_whole() {
        let record = Record::parse(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(record.to_line().unwrap(), FORMAT_1.trim_end());
    }

    #[test]
    fn a_line_cut_short_leaves_the_state_before_it() {
        let cut = format!("{FORMAT_1}\n{}", &FORMAT_1.replace("web-1", "web-2")[..200]);
        let record = Record::parse(cut.as_bytes()).unwrap();
        assert_eq!(record.pod.unwrap(), "default/web-1");
    }

    #[test]
    fn a_device_with_no_host_link_is_kept_and_never_written_as_a_veth() {
        let mut record = Record::parse(FORMAT_1.as_bytes()).unwrap();
        record.device = Some(Device::InPod {
            kind: "card".into(),
            details: serde_json::json!({"formerName": "enp3s0"}),
        });
        let line = record.to_line().unwrap();
        assert!(line.contains(r#""wire":null"#), "{line}");
        assert_eq!(Record::parse(line.as_bytes()), Some(record));
    }
}
