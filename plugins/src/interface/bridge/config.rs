//! The bridge plugin's own keys.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use cleat_cni::{Call, Error, IfName, Mac, Result, json};
use cleat_engine::attach::mac::{self, Source};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

const DEFAULT_NAME: &str = "cni0";
const VLANS: RangeInclusive<u16> = 1..=4094;
/// The bits of spanning tree, pause and link aggregation frames, which the kernel refuses.
const RESTRICTED_GROUPS: u16 = 0b111;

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
    /// 0 for none.
    pub vlan: u16,
    vlan_trunk: Option<Vec<Trunk>>,
    pub preserve_default_vlan: bool,
    /// Bit N lets frames to 01:80:c2:00:00:0N cross the bridge.
    #[serde(deserialize_with = "group_mask")]
    pub(super) group_fwd_mask: u16,
    #[serde(rename = "acceptRA")]
    pub(super) accept_ra: Option<bool>,
}

/// One VLAN, a range of them, or both.
#[derive(Deserialize)]
struct Trunk {
    id: Option<u16>,
    #[serde(rename = "minID")]
    min: Option<u16>,
    #[serde(rename = "maxID")]
    max: Option<u16>,
}

/// `ip` shows the mask in hexadecimal, which JSON lacks, so the error says how to write it.
fn group_mask<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<u16, D::Error> {
    u16::deserialize(input).map_err(|_| {
        D::Error::custom("is no whole number from 0 to 65535; write it like 16384, for 0x4000")
    })
}

/// The bridge's name, read without looking at any other key.
pub fn name(call: &Call) -> String {
    let given = json::get(&call.config, "bridge").and_then(|name| name.as_str());
    match given {
        Some(name) if name.parse::<IfName>().is_ok() => name.into(),
        _ => DEFAULT_NAME.into(),
    }
}

pub fn requested_mac(call: &Call) -> Result<Option<Mac>> {
    let sources = [Source::RuntimeConfig, Source::Args, Source::Environment];
    mac::requested(call, &sources)
}

impl Keys {
    pub fn read(call: &Call) -> Result<Keys> {
        let keys: Keys = call.typed()?;
        if keys.hairpin_mode && keys.promisc_mode {
            let problem = "cannot be set together with promiscMode; choose one";
            return Err(Error::config("hairpinMode", problem));
        }
        if keys.vlan != 0 && !VLANS.contains(&keys.vlan) {
            let problem = format!("{} is no VLAN ID; use 1 to 4094, or 0 for none", keys.vlan);
            return Err(Error::config("vlan", problem));
        }
        let gateway_link = keys.gateway_link();
        if keys.is_gateway() && gateway_link.parse::<IfName>().is_err() {
            let problem = format!(
                "the VLAN's gateway link {gateway_link} would exceed 15 bytes; shorten the name"
            );
            return Err(Error::config("bridge", problem));
        }
        let mask = keys.group_fwd_mask;
        if mask & RESTRICTED_GROUPS != 0 {
            let problem = format!(
                "{mask} has one of the bits 1, 2 and 4, which Linux keeps for STP, pause and LACP \
                 frames; use {}",
                mask & !RESTRICTED_GROUPS
            );
            return Err(Error::config("groupFwdMask", problem));
        }
        keys.trunk()?;
        Ok(keys)
    }

    /// The bridge's name.
    pub fn name(&self) -> &str {
        self.bridge.as_deref().unwrap_or(DEFAULT_NAME)
    }

    pub fn is_gateway(&self) -> bool {
        self.is_gateway || self.is_default_gateway
    }

    /// The name of the link that holds the gateway addresses.
    pub fn gateway_link(&self) -> String {
        match self.vlan {
            0 => self.name().into(),
            vlan => format!("{}.{vlan}", self.name()),
        }
    }

    pub fn filters_vlans(&self) -> bool {
        self.vlan != 0 || self.vlan_trunk.is_some()
    }

    /// The tagged VLANs of the pod's port, in order and each once.
    pub fn trunk(&self) -> Result<Vec<u16>> {
        let mut ranges = BTreeSet::new();
        for (index, trunk) in self.vlan_trunk.iter().flatten().enumerate() {
            let key = format!("vlanTrunk[{index}]");
            let mut given = [trunk.id, trunk.min, trunk.max].into_iter().flatten();
            if given.any(|id| !VLANS.contains(&id)) {
                return Err(Error::config(&key, "holds no VLAN ID; use 1 to 4094"));
            }
            match (trunk.min, trunk.max) {
                (None, None) => {}
                (Some(min), Some(max)) if min <= max => {
                    ranges.insert((min, max));
                }
                _ => {
                    let problem = "needs both minID and maxID, with minID not above maxID";
                    return Err(Error::config(&key, problem));
                }
            }
            if let Some(id) = trunk.id {
                ranges.insert((id, id));
            }
        }
        // The ranges are in order, so each adds only what lies above the ones before it.
        let mut ids: Vec<u16> = Vec::new();
        for (min, max) in ranges {
            let highest_so_far = ids.last().copied().unwrap_or(0);
            ids.extend(min.max(highest_so_far + 1)..=max);
        }
        Ok(ids)
    }
}
