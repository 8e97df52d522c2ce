//! The bridge plugin's own keys.

use std::collections::BTreeSet;

use cleat_cni::{Call, Error, IfName, Mac, Result, json};
use serde::Deserialize;

const DEFAULT_NAME: &str = "cni0";
const VLANS: std::ops::RangeInclusive<u16> = 1..=4094;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    bridge: Option<IfName>,
    is_gateway: bool,
    pub is_default_gateway: bool,
    pub force_address: bool,
    pub hairpin_mode: bool,
    pub promisc_mode: bool,
    pub port_isolation: bool,
    pub macspoofchk: bool,
    pub enabledad: bool,
    pub disable_container_interface: bool,
    pub vlan: u16,
    vlan_trunk: Option<Vec<Trunk>>,
    pub preserve_default_vlan: bool,
}

#[derive(Deserialize)]
struct Trunk {
    id: Option<u16>,
    #[serde(rename = "minID")]
    min: Option<u16>,
    #[serde(rename = "maxID")]
    max: Option<u16>,
}

/// The bridge's name, for DEL and GC, which no other key may stop.
pub fn name(call: &Call) -> String {
    let given =
        json::get(&call.config, "bridge").and_then(|name| name.as_str()?.parse::<IfName>().ok());
    given.map_or(DEFAULT_NAME.into(), |name| name.to_string())
}

/// `runtimeConfig.mac` wins over `args.cni.mac`, and that over `MAC` in `CNI_ARGS`.
pub fn requested_mac(call: &Call) -> Result<Option<Mac>> {
    let from_environment = call.env.args.list("MAC")?.pop();
    Ok(call
        .nested(&["runtimeConfig", "mac"])?
        .or(call.nested(&["args", "cni", "mac"])?)
        .or(from_environment))
}

impl Keys {
    pub fn read(call: &Call) -> Result<Keys> {
        let keys: Keys = call.typed()?;
        if keys.hairpin_mode && keys.promisc_mode {
            return Err(Error::config(
                "hairpinMode",
                "cannot be set together with promiscMode; choose one",
            ));
        }
        if keys.vlan != 0 && !VLANS.contains(&keys.vlan) {
            return Err(Error::config(
                "vlan",
                format!("{} is no VLAN ID; use 1 to 4094, or 0 for none", keys.vlan),
            ));
        }
        if keys.is_gateway() && keys.gateway_link().parse::<IfName>().is_err() {
            return Err(Error::config(
                "bridge",
                format!(
                    "the VLAN's gateway link {} would exceed 15 bytes; shorten the name",
                    keys.gateway_link()
                ),
            ));
        }
        keys.trunk().map(|_| keys)
    }

    pub fn name(&self) -> &str {
        self.bridge.as_deref().unwrap_or(DEFAULT_NAME)
    }

    pub fn is_gateway(&self) -> bool {
        self.is_gateway || self.is_default_gateway
    }

    /// The name of the link that holds the gateway addresses.
    pub fn gateway_link(&self) -> String {
        if self.vlan == 0 {
            self.name().into()
        } else {
            format!("{}.{}", self.name(), self.vlan)
        }
    }

    pub fn filters_vlans(&self) -> bool {
        self.vlan != 0 || self.vlan_trunk.is_some()
    }

    /// The tagged VLANs of the pod's port.
    pub fn trunk(&self) -> Result<Vec<u16>> {
        let mut spans = BTreeSet::new();
        for (index, trunk) in self.vlan_trunk.iter().flatten().enumerate() {
            let invalid =
                |problem: &str| Err(Error::config(&format!("vlanTrunk[{index}]"), problem));
            if [trunk.id, trunk.min, trunk.max]
                .iter()
                .flatten()
                .any(|id| !VLANS.contains(id))
            {
                return invalid("holds no VLAN ID; use 1 to 4094");
            }
            match (trunk.min, trunk.max) {
                (Some(min), Some(max)) if min <= max => spans.extend([(min, max)]),
                (None, None) => {}
                _ => return invalid("needs both minID and maxID, with minID not above maxID"),
            }
            spans.extend(trunk.id.map(|id| (id, id)));
        }
        let mut ids: Vec<u16> = Vec::new();
        for (min, max) in spans {
            ids.extend(ids.last().map_or(min, |last| min.max(last + 1))..=max);
        }
        Ok(ids)
    }
}
