//! Reads the result of an ADD, in any version's shape.

use std::net::IpAddr;
use std::ops::Deref;

use serde_json::Value;

use crate::ip;

/// The result of an ADD. Index it as JSON, or ask for the usual parts.
#[derive(Clone, Debug, PartialEq)]
pub struct Added(Value);

impl Added {
    /// The pod's addresses with their prefix lengths.
    pub fn cidrs(&self) -> Vec<&str> {
        let current = self["ips"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|entry| &entry["address"]);
        current
            .chain([&self["ip4"]["ip"], &self["ip6"]["ip"]])
            .filter_map(Value::as_str)
            .collect()
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.cidrs().into_iter().map(ip).collect()
    }

    #[track_caller]
    pub fn v4(&self) -> IpAddr {
        self.addresses()
            .into_iter()
            .find(IpAddr::is_ipv4)
            .expect("the result has an IPv4 address")
    }

    #[track_caller]
    pub fn v6(&self) -> IpAddr {
        self.addresses()
            .into_iter()
            .find(IpAddr::is_ipv6)
            .expect("the result has an IPv6 address")
    }

    /// The name of the veth's end on the node. Results have it from 0.3.0 on.
    #[track_caller]
    pub fn host_link(&self) -> &str {
        let links = self["interfaces"].as_array().into_iter().flatten();
        let mut names = links
            .filter(|link| link["sandbox"].is_null())
            .filter_map(|link| link["name"].as_str());
        names
            .find(|name| name.starts_with("veth"))
            .expect("the result names a host veth")
    }
}

impl From<Value> for Added {
    fn from(result: Value) -> Self {
        Self(result)
    }
}

impl Deref for Added {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}
