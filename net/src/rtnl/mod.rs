//! rtnetlink: links, addresses, routes, neighbours, namespace ids and traffic control.

mod address;
mod bridge;
mod connection;
mod ifb;
mod link;
mod link_change;
mod link_lookup;
mod neighbour;
mod netconf;
mod nsid;
mod request;
mod route;
mod tc;
mod unicast;
mod veth;
mod virtual_link;

pub use address::{Address, NewAddress};
pub use bridge::{NewBridge, PortModes};
pub use connection::Rtnl;
pub use link::Link;
pub use link_change::LinkChange;
pub use route::Route;
pub use tc::Bucket;
pub use unicast::FurtherMac;
pub use veth::Veth;
pub use virtual_link::{IpVlanMode, Kind, MacVlanMode, NewLink, VirtualLink};
