//! The two address families.

use std::net::IpAddr;

use nix::libc::{AF_INET, AF_INET6};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Family; 2] = [Family::V4, Family::V6];

    pub fn of(ip: IpAddr) -> Family {
        if ip.is_ipv4() { Family::V4 } else { Family::V6 }
    }

    /// Returns the one of two values that is for this family.
    pub fn pick<T>(self, ipv4: T, ipv6: T) -> T {
        if self == Family::V4 { ipv4 } else { ipv6 }
    }

    /// `AF_INET` or `AF_INET6`, which netfilter's families share.
    pub(crate) fn number(self) -> u8 {
        self.pick(AF_INET as u8, AF_INET6 as u8)
    }
}

/// An address in network byte order.
pub fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

/// The address that has these bytes, in network byte order.
pub fn ip_from(bytes: &[u8]) -> Option<IpAddr> {
    if let Ok(ipv4) = <[u8; 4]>::try_from(bytes) {
        return Some(ipv4.into());
    }
    let ipv6 = <[u8; 16]>::try_from(bytes).ok()?;
    Some(ipv6.into())
}
