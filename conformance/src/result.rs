//! Reads the result of an ADD, in any version's shape.

use std::net::IpAddr;
use std::ops::Deref;

use serde_json::Value;

use crate::address::ip;

/// The result of an ADD. Index it as JSON, or ask for the usual parts.
#[derive(Clone, Debug, PartialEq)]
pub struct Added(Value);

impl Added {
    /// The pod's addresses with their prefix lengths.
    pub fn cidrs(&self) -> Vec<&str> {
        let mut cidrs = vec![];
        for entry in self.entries("ips") {
            cidrs.extend(entry["address"].as_str());
        }
        // Before 0.3.0, a result has one key for each family.
        for family in ["ip4", "ip6"] {
            cidrs.extend(self[family]["ip"].as_str());
        }
        cidrs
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
        for link in self.entries("interfaces") {
            let name = link["name"].as_str().unwrap_or_default();
            if link["sandbox"].is_null() && name.starts_with("veth") {
                return name;
            }
        }
        panic!("the result names no host veth");
    }

    /// The list under a key, which is empty if the result lacks it.
    fn entries(&self, key: &str) -> &[Value] {
        match self[key].as_array() {
            Some(entries) => entries,
            None => &[],
        }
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
