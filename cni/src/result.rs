//! The result of an ADD, and its shape in each version.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cidr::Cidr;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::version::Version;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What the specification calls a result. It has another name here because Rust has a `Result`.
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
        if let Some(ipv4) = old.ip4 {
            outcome.add_old_family(ipv4);
        }
        if let Some(ipv6) = old.ip6 {
            outcome.add_old_family(ipv6);
        }
        Ok(outcome)
    }

    fn add_old_family(&mut self, family: OldFamily) {
        self.ips.push(IpConfig {
            interface: None,
            address: family.ip,
            gateway: family.gateway,
        });
        self.routes.extend(family.routes);
    }

    /// Writes the result in the shape of `version`.
    pub fn to_json(&self, version: Version) -> Result<Value> {
        let mut value = match version {
            Version::V0_1_0 | Version::V0_2_0 => self.shape_before_0_3(version)?,
            Version::V0_3_0 | Version::V0_3_1 | Version::V0_4_0 => self.shape_before_1_0(),
            Version::V1_0_0 | Version::V1_1_0 => self.current_shape(),
        };
        value["cniVersion"] = version.as_str().into();
        Ok(value)
    }

    /// From 1.0.0 on, an empty `dns` is left out.
    fn current_shape(&self) -> Value {
        let mut value = json!(self);
        if is_default(&self.dns)
            && let Some(object) = value.as_object_mut()
        {
            object.remove("dns");
        }
        value
    }

    /// Before 1.0.0, each address states its IP version.
    fn shape_before_1_0(&self) -> Value {
        let mut value = json!(self);
        for (index, ip) in self.ips.iter().enumerate() {
            let ip_version = if ip.address.is_ipv4() { "4" } else { "6" };
            value["ips"][index]["version"] = ip_version.into();
        }
        value
    }

    /// This is the shape that [`OldOutcome`] reads. It keeps the first address of each family.
    fn shape_before_0_3(&self, version: Version) -> Result<Value> {
        if self.ips.is_empty() {
            let problem = format!(
                "a cniVersion {version} result needs an address; add an ipam, or use 0.3.0 or later"
            );
            return Err(Error::new(Code::VERSION, problem));
        }
        let mut value = json!({ "dns": self.dns });
        if let Some(ipv4) = self.ips.iter().find(|ip| ip.address.is_ipv4()) {
            value["ip4"] = json!(self.old_family(ipv4));
        }
        if let Some(ipv6) = self.ips.iter().find(|ip| !ip.address.is_ipv4()) {
            value["ip6"] = json!(self.old_family(ipv6));
        }
        Ok(value)
    }

    /// The address with its family's routes. An old route has only a destination and a gateway.
    fn old_family(&self, ip: &IpConfig) -> OldFamily {
        let routes = self
            .routes
            .iter()
            .filter(|route| route.dst.is_ipv4() == ip.address.is_ipv4())
            .map(|route| Route::new(route.dst, route.gw))
            .collect();
        OldFamily {
            ip: ip.address,
            gateway: ip.gateway,
            routes,
        }
    }

    /// The pod's interface `ifname`. Some plugins give it no sandbox. Of two with that name, the one
    /// without a sandbox is the node's.
    pub fn pod_interface_mut(&mut self, ifname: &str) -> Option<&mut Interface> {
        let named = self.interfaces.iter_mut();
        named
            .filter(|listed| listed.name == ifname)
            .max_by_key(|listed| listed.sandbox.is_some())
    }

    /// The addresses of the pod's interface `ifname`, and those that name no interface. If the
    /// result lists neither that name nor any sandbox, all of its addresses are the pod's.
    pub fn addresses_of(&self, ifname: &str) -> Vec<Cidr> {
        let is_named = |listed: &Interface| listed.name == ifname;
        let has_sandbox = |listed: &Interface| listed.sandbox.is_some();
        let mut named = self.interfaces.iter().filter(|listed| is_named(listed));
        let needs_sandbox = named.any(has_sandbox);
        let mut listed = self.interfaces.iter();
        let lists_pods_side = listed.any(|listed| is_named(listed) || has_sandbox(listed));

        let mut addresses = Vec::new();
        for ip in &self.ips {
            let belongs = match self.interface_of(ip) {
                Some(interface) if needs_sandbox => is_named(interface) && has_sandbox(interface),
                Some(interface) if lists_pods_side => is_named(interface),
                _ => true,
            };
            if belongs {
                addresses.push(ip.address);
            }
        }
        addresses
    }

    fn interface_of(&self, ip: &IpConfig) -> Option<&Interface> {
        let index = usize::try_from(ip.interface?).ok()?;
        self.interfaces.get(index)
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
