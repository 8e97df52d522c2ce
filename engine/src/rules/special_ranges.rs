//! The ranges of addresses that NAT rules treat specially.

use std::net::{Ipv4Addr, Ipv6Addr};

use cleat_cni::Cidr;
use cleat_net::Family;

pub fn loopback(family: Family) -> Cidr {
    match family {
        Family::V4 => {
            let range = "127.0.0.0/8".parse();
            range.unwrap_or(Cidr::host(Ipv4Addr::LOCALHOST.into()))
        }
        Family::V6 => Cidr::host(Ipv6Addr::LOCALHOST.into()),
    }
}

pub fn multicast(family: Family) -> &'static str {
    family.pick("224.0.0.0/4", "ff00::/8")
}
