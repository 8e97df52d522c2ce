//! What the plugins that give a pod a veth pair share: their common keys, and making the pair.

use std::ops::RangeInclusive;

use cleat_cni::{Call, Code, Dns, Error, Mac, Result};
use cleat_net::rtnl::{Link, Veth};
use cleat_net::{Errno, Family, sysctl};
use serde::Deserialize;

use super::interface::find_new_link;
use crate::driver::Add;
use crate::node::Backend;
use crate::plan::Plan;

const MTUS: RangeInclusive<u32> = 68..=65535;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    pub ip_masq: bool,
    pub ip_masq_backend: Option<Backend>,
    pub mtu: u32,
    pub dns: Dns,
}

impl Keys {
    pub fn read(call: &Call) -> Result<Keys> {
        let keys: Keys = call.typed()?;
        if let Some(mtu) = keys.mtu()
            && !MTUS.contains(&mtu)
        {
            let problem = format!("{mtu} is out of range; use 68 to 65535, or 0 for the default");
            return Err(Error::config("mtu", problem));
        }
        Ok(keys)
    }

    /// `None` leaves the MTU to the kernel.
    pub fn mtu(&self) -> Option<u32> {
        if self.mtu == 0 { None } else { Some(self.mtu) }
    }

    pub fn plan(&self) -> Plan {
        Plan {
            dns: self.dns.clone(),
            masquerade: self.ip_masq,
            masquerade_backend: self.ip_masq_backend,
            ..Plan::default()
        }
    }
}

/// A veth pair from the node into the pod.
#[derive(Default)]
pub struct Pair<'a> {
    /// The bridge that the host link joins.
    pub bridge: Option<&'a Link>,
    pub mtu: Option<u32>,
    pub pod_mac: Option<Mac>,
}

impl Pair<'_> {
    /// Creates the pair, and returns the host link. That is up if it joins a bridge. The pod's end is down.
    pub fn create(&self, add: &Add) -> Result<Link> {
        let rtnl = add.node.rtnl()?;
        let tag = add.record.tag();
        let name = tag.link_name();
        let veth = Veth {
            name: &name,
            mac: Some(tag.link_mac()),
            master: self.bridge.map(|bridge| bridge.index),
            mtu: self.mtu,
            peer_name: &add.pod.ifname,
            peer_mac: self.pod_mac.map(|mac| mac.0),
            peer_namespace: Some(&add.pod.namespace),
        };
        let created = match self.bridge {
            Some(_) => rtnl.add_veth(&veth),
            None => rtnl.add_veth_down(&veth),
        };
        if let Err(error) = &created
            && cleat_net::errno(error) == Some(Errno::EXFULL)
            && let Some(bridge) = self.bridge
        {
            let problem = format!(
                "the bridge {} is full: Linux allows 1023 ports; use a second bridge, or the ptp \
                 plugin",
                bridge.name
            );
            return Err(Error::new(Code::RANGE_FULL, problem));
        }
        created?;
        let link = find_new_link(rtnl, &name)?;
        rtnl.add_altname(&link, &tag.altname())?;
        Ok(link)
    }
}

/// Makes the node a router for the address families that the pod has.
pub fn enable_forwarding(add: &Add) -> Result<()> {
    for family in Family::BOTH {
        let is_needed = !add.record.addresses_in(family).is_empty();
        if is_needed && !add.node.rtnl()?.forwards(family)? {
            sysctl::write(sysctl::forwarding(family), "1")?;
        }
    }
    Ok(())
}
