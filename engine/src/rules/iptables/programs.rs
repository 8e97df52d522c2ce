//! Finding `iptables-save` and `iptables-restore`.

use cleat_cni::{Code, Error, Result};
use cleat_net::Family;
use cleat_net::iptables::{Flavour, Iptables};

pub fn is_installed() -> bool {
    Iptables::find(Family::V4, None).is_some()
}

/// The programs of one flavour, or with `None` the node's default ones.
pub fn program(family: Family, flavour: Option<Flavour>) -> Result<Iptables> {
    if let Some(program) = Iptables::find(family, flavour) {
        return Ok(program);
    }
    let name = family.pick("iptables", "ip6tables");
    let problem = format!(
        "{name}-save and {name}-restore are needed for this network's rules, and are not on PATH; \
         install iptables"
    );
    Err(Error::new(Code::IO, problem))
}
