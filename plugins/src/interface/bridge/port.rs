//! The options of a pod's port.

use cleat_cni::Result;
use cleat_engine::attach::interface;
use cleat_engine::node::Node;
use cleat_net::Family;
use cleat_net::rtnl::{Link, PortModes};

use super::config::Keys;
use super::vlan;

pub fn modes_of(keys: &Keys) -> PortModes {
    PortModes {
        hairpin: keys.hairpin_mode,
        isolated: keys.port_isolation,
    }
}

pub fn configure(node: &Node, keys: &Keys, port: &Link, modes: PortModes) -> Result<()> {
    // A port needs no address of its own. With IPv6 on, it would obey a pod's router
    // advertisements, and the routes of each port would slow the next ADD.
    interface::try_to_set(Family::V6, port, "disable_ipv6", "1");
    if modes.hairpin || modes.isolated {
        node.rtnl()?.configure_port(port, modes)?;
    }
    vlan::join(node, keys, port, &keys.trunk()?)
}
