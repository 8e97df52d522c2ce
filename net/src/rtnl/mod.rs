//! rtnetlink: links, addresses, routes, neighbours, namespace ids and traffic control.

mod address;
mod bridge;
mod connection;
mod hardware;
mod hop;
mod ifb;
mod lifetime;
mod link;
mod link_change;
mod link_lookup;
mod neighbour;
mod netconf;
mod nsid;
mod request;
mod route;
mod routing_rule;
mod tc;
mod unicast;
mod veth;
mod virtual_link;
mod vrf;

pub use address::{Address, NewAddress};
pub use bridge::{NewBridge, PortModes};
pub use connection::Rtnl;
pub use hardware::AddressedLink;
pub use hop::Hop;
pub use lifetime::Lifetime;
pub use link::Link;
pub use link_change::LinkChange;
pub use route::Route;
pub use routing_rule::RoutingRule;
pub use tc::Bucket;
pub use unicast::FurtherMac;
pub use veth::Veth;
pub use virtual_link::{IpVlanMode, Kind, MacVlanMode, NewLink, VirtualLink};
pub use vrf::Vrf;
