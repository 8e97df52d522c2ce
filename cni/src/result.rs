//! The result of an ADD, and its shape in each version.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Cidr, Code, Error, Result, Version, json};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    #[serde(skip_serializing_if = "is_default")]
    pub interfaces: Vec<Interface>,
    #[serde(skip_serializing_if = "is_default")]
    pub ips: Vec<IpConfig>,
    #[serde(skip_serializing_if = "is_default")]
    pub routes: Vec<Route>,
    pub dns: Dns,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub mac: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub mtu: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub sandbox: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub socket_path: Option<String>,
    #[serde(rename = "pciID", skip_serializing_if = "is_default")]
    pub pci_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IpConfig {
    /// An index into the interfaces. Old plugins write -1 for none.
    #[serde(skip_serializing_if = "is_default")]
    pub interface: Option<i64>,
    pub address: Cidr,
    #[serde(skip_serializing_if = "is_default")]
    pub gateway: Option<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub dst: Cidr,
    #[serde(skip_serializing_if = "is_default")]
    pub gw: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mtu: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub advmss: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub table: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub scope: Option<u8>,
}

impl Route {
    pub fn new(dst: Cidr, gw: Option<IpAddr>) -> Route {
        Route {
            dst,
            gw,
            mtu: 0,
            advmss: 0,
            priority: 0,
            table: None,
            scope: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dns {
    #[serde(skip_serializing_if = "is_default")]
    pub nameservers: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub domain: String,
    #[serde(skip_serializing_if = "is_default")]
    pub search: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub options: Vec<String>,
}

/// Before 0.3.0 a result held one address of each family, with that family's routes.
#[derive(Deserialize)]
struct OldOutcome {
    ip4: Option<OldFamily>,
    ip6: Option<OldFamily>,
}

#[derive(Serialize, Deserialize)]
struct OldFamily {
    ip: Cidr,
    #[serde(skip_serializing_if = "is_default")]
    gateway: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "is_default")]
    routes: Vec<Route>,
}

impl Outcome {
    /// Reads a result in the shape of any version.
    pub fn from_json(value: &Value) -> Result<Outcome> {
        let mut outcome: Outcome = json::typed(value)?;
        let old: OldOutcome = json::typed(value)?;
        for family in [old.ip4, old.ip6].into_iter().flatten() {
            outcome.ips.push(IpConfig {
                interface: None,
                address: family.ip,
                gateway: family.gateway,
            });
            outcome.routes.extend(family.routes);
        }
        Ok(outcome)
    }

    pub fn to_json(&self, version: Version) -> Result<Value> {
        let mut value = if version < Version::V0_3_0 {
            self.old_shape(version)?
        } else {
            json!(self)
        };
        value["cniVersion"] = version.as_str().into();
        if (Version::V0_3_0..Version::V1_0_0).contains(&version) {
            for (index, ip) in self.ips.iter().enumerate() {
                value["ips"][index]["version"] =
                    if ip.address.is_ipv4() { "4" } else { "6" }.into();
            }
        }
        if let Some(map) = value
            .as_object_mut()
            .filter(|_| version >= Version::V1_0_0 && is_default(&self.dns))
        {
            map.remove("dns");
        }
        Ok(value)
    }

    fn old_shape(&self, version: Version) -> Result<Value> {
        if self.ips.is_empty() {
            let problem = format!(
                "a cniVersion {version} result needs an address; add an ipam, or use 0.3.0 or later"
            );
            return Err(Error::new(Code::VERSION, problem));
        }
        let mut value = json!({ "dns": self.dns });
        for (key, ipv4) in [("ip4", true), ("ip6", false)] {
            let Some(ip) = self.ips.iter().find(|ip| ip.address.is_ipv4() == ipv4) else {
                continue;
            };
            let routes = self
                .routes
                .iter()
                .filter(|route| route.dst.is_ipv4() == ipv4);
            let routes = routes
                .map(|route| Route::new(route.dst, route.gw))
                .collect();
            value[key] = json!(OldFamily {
                ip: ip.address,
                gateway: ip.gateway,
                routes
            });
        }
        Ok(value)
    }

    /// The addresses of the pod's interface `ifname`, and those that name no interface.
    pub fn addresses_of(&self, ifname: &str) -> Vec<Cidr> {
        let belongs = |ip: &&IpConfig| {
            let interface = ip
                .interface
                .and_then(|index| self.interfaces.get(usize::try_from(index).ok()?));
            interface
                .is_none_or(|interface| interface.name == ifname && interface.sandbox.is_some())
        };
        self.ips
            .iter()
            .filter(belongs)
            .map(|ip| ip.address)
            .collect()
    }

    /// The first gateway in the result that is of the same family as `destination`.
    pub fn gateway_for(&self, destination: IpAddr) -> Option<IpAddr> {
        self.ips
            .iter()
            .filter_map(|ip| ip.gateway)
            .find(|gateway| gateway.is_ipv4() == destination.is_ipv4())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_survives_every_version() {
        let newest = json!({
            "ips": [{"address": "10.0.0.2/24", "gateway": "10.0.0.1"}, {"address": "fd00::2/64"}],
            "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0", "gw": "fd00::1"}],
            "dns": {"nameservers": ["10.0.0.10"]},
        });
        let outcome = Outcome::from_json(&newest).unwrap();
        for version in Version::ALL {
            let shaped = outcome.to_json(version).unwrap();
            assert_eq!(shaped.get("ip4").is_some(), version < Version::V0_3_0);
            assert_eq!(Outcome::from_json(&shaped).unwrap(), outcome, "{version}");
        }
    }
}
