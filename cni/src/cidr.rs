//! An address with a prefix length.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnetwork::IpNetwork;

use crate::serde_text::serde_as_text;
use crate::text::quoted;

/// An address with a prefix length, such as `10.0.0.5/24`. Host bits may be set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cidr(pub IpNetwork);

impl Cidr {
    /// The one address, as a /32 or a /128.
    pub fn host(ip: IpAddr) -> Cidr {
        Cidr(ip.into())
    }

    pub fn ip(self) -> IpAddr {
        self.0.ip()
    }

    pub fn prefix(self) -> u8 {
        self.0.prefix()
    }

    pub fn is_ipv4(self) -> bool {
        self.0.is_ipv4()
    }

    pub fn host_bits(self) -> u8 {
        Cidr::host(self.ip()).prefix() - self.prefix()
    }

    pub fn contains(self, ip: IpAddr) -> bool {
        self.0.contains(ip)
    }

    pub fn overlaps(self, other: Cidr) -> bool {
        self.contains(other.ip()) || other.contains(self.ip())
    }

    /// Another address under the same prefix length.
    #[must_use]
    pub fn with_ip(self, ip: IpAddr) -> Cidr {
        match IpNetwork::new(ip, self.prefix()) {
            Ok(network) => Cidr(network),
            // The prefix is too long for the family of `ip`.
            Err(_) => Cidr::host(ip),
        }
    }

    /// The same address with its host bits cleared.
    #[must_use]
    pub fn subnet(self) -> Cidr {
        self.with_ip(self.0.network())
    }

    /// The destination of a default route in this family.
    #[must_use]
    pub fn everything(self) -> Cidr {
        let unspecified = numbered_address(self.ip(), 0);
        match IpNetwork::new(unspecified, 0) {
            Ok(network) => Cidr(network),
            Err(_) => self,
        }
    }

    /// The address after the network address. It is the gateway, unless a config says otherwise.
    pub fn first(self) -> IpAddr {
        let network = address_number(self.0.network());
        numbered_address(self.ip(), network.wrapping_add(1))
    }

    /// The subnet's highest address.
    pub fn last(self) -> IpAddr {
        let host_mask = !address_number(self.0.mask());
        numbered_address(self.ip(), address_number(self.ip()) | host_mask)
    }
}

/// The address as a number, for arithmetic.
pub fn address_number(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

/// The address with that number, in the family of `like`. IPv4 takes the low 32 bits.
pub fn numbered_address(like: IpAddr, number: u128) -> IpAddr {
    match like {
        IpAddr::V4(_) => Ipv4Addr::from_bits(number as u32).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(number).into(),
    }
}

impl FromStr for Cidr {
    type Err = String;

    fn from_str(text: &str) -> Result<Cidr, String> {
        match parse_strictly(text) {
            Some(network) => Ok(Cidr(network)),
            None => Err(format!(
                "{} is not in CIDR notation; write it like 10.1.0.0/24 or fd00::/64",
                quoted(text)
            )),
        }
    }
}

/// The parser of `ipnetwork` would also take a bare address, a dotted mask and `/+8`.
fn parse_strictly(text: &str) -> Option<IpNetwork> {
    let (ip, prefix) = text.split_once('/')?;
    if !prefix.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let ip = ip.parse().ok()?;
    let prefix = prefix.parse().ok()?;
    IpNetwork::new(ip, prefix).ok()
}

impl Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.ip(), self.prefix())
    }
}

serde_as_text!(Cidr);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_cidr_notation_is_accepted() {
        for text in [
            "10.0.0.1",
            "10.0.0.0/255.255.255.0",
            "10.0.0.0/+8",
            "10.0.0.0/33",
            "10.0.0.0/",
            "::/129",
        ] {
            assert!(text.parse::<Cidr>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_subnet_holds_its_ends_and_survives_printing(ip: IpAddr, prefix in 0u8..=32) {
            let cidr = Cidr(IpNetwork::new(ip, prefix).unwrap());
            prop_assert_eq!(cidr.to_string().parse(), Ok(cidr));
            prop_assert!(cidr.contains(cidr.last()) && cidr.subnet().contains(ip));
            prop_assert!(cidr.subnet().ip() <= ip && ip <= cidr.last());
        }
    }
}
