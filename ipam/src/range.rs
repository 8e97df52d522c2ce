//! A range of addresses inside one subnet.

use std::fmt::{self, Display};
use std::net::IpAddr;

use cleat_cni::{Cidr, Error, Result, address_number, numbered_address};
use serde::Deserialize;

/// The smallest subnet has room for a gateway and a pod, and reserves no address (RFC 3021 and
/// RFC 6164).
const MIN_HOST_BITS: u8 = 1;

/// A range as a config gives it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RangeConfig {
    pub subnet: Option<Cidr>,
    pub range_start: Option<IpAddr>,
    pub range_end: Option<IpAddr>,
    pub gateway: Option<IpAddr>,
}

/// The addresses from `start` to `end`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub subnet: Cidr,
    pub start: IpAddr,
    pub end: IpAddr,
    pub gateway: IpAddr,
}

impl Range {
    /// Fills in the defaults and checks the range. `key` is the range's path in the config.
    pub fn new(config: &RangeConfig, key: &str) -> Result<Range> {
        let subnet = checked_subnet(config.subnet, key)?;
        let mut range = Range::whole(subnet);
        if let Some(start) = config.range_start {
            range.start = start.to_canonical();
        }
        if let Some(end) = config.range_end {
            range.end = end.to_canonical();
        }
        if let Some(gateway) = config.gateway {
            range.gateway = gateway.to_canonical();
        }
        range.check(key)?;
        Ok(range)
    }

    /// The range of a config that gives only the subnet.
    fn whole(subnet: Cidr) -> Range {
        let mut end = subnet.last();
        if subnet.host_bits() == MIN_HOST_BITS {
            return Range {
                subnet,
                start: subnet.ip(),
                end,
                gateway: subnet.ip(),
            };
        }
        if subnet.is_ipv4() {
            // The last IPv4 address is the broadcast address.
            end = numbered_address(end, address_number(end) - 1);
        }
        Range {
            subnet,
            start: subnet.first(),
            end,
            gateway: subnet.first(),
        }
    }

    fn check(&self, key: &str) -> Result<()> {
        let Range {
            subnet,
            start,
            end,
            gateway,
        } = *self;
        for (field, address) in [("rangeStart", start), ("rangeEnd", end)] {
            if !subnet.contains(address) {
                let problem = format!("{address} is not in {subnet}; choose an address inside it");
                return Err(invalid(key, field, &problem));
            }
        }
        if start > end {
            let problem = format!("{end} comes before rangeStart {start}; swap them");
            return Err(invalid(key, "rangeEnd", &problem));
        }
        if gateway.is_ipv4() != subnet.is_ipv4() {
            let problem = format!("{gateway} is not of the family of {subnet}; choose one that is");
            return Err(invalid(key, "gateway", &problem));
        }
        Ok(())
    }

    pub fn contains(&self, ip: IpAddr) -> bool {
        (self.start..=self.end).contains(&ip)
    }

    /// The gateway with the subnet's prefix length, as it is assigned to a link.
    pub fn gateway_address(&self) -> Cidr {
        self.subnet.with_ip(self.gateway)
    }

    /// The range's shortest spelling: the subnet if the range is all of it, or else `start-end`.
    pub fn brief(&self) -> String {
        if self.is_whole_subnet() {
            self.subnet.to_string()
        } else {
            self.to_string()
        }
    }

    fn is_whole_subnet(&self) -> bool {
        let Ok(subnet) = checked_subnet(Some(self.subnet), "") else {
            return false;
        };
        let whole = Range::whole(subnet);
        self.start == whole.start && self.end == whole.end
    }

    /// How many addresses pods can get.
    pub fn capacity(&self) -> u128 {
        let all_but_one = address_number(self.end) - address_number(self.start);
        if self.contains(self.gateway) {
            all_but_one
        } else {
            all_but_one.saturating_add(1)
        }
    }
}

impl Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.start, self.end)
    }
}

fn checked_subnet(subnet: Option<Cidr>, key: &str) -> Result<Cidr> {
    let Some(subnet) = subnet else {
        return Err(invalid(key, "subnet", "missing; give one like 10.1.0.0/24"));
    };
    if subnet.host_bits() < MIN_HOST_BITS {
        let problem = format!("{subnet} is too small to allocate from; use a shorter prefix");
        return Err(invalid(key, "subnet", &problem));
    }
    if subnet != subnet.subnet() {
        let problem = format!("{subnet} has host bits set; write {}", subnet.subnet());
        return Err(invalid(key, "subnet", &problem));
    }
    Ok(subnet)
}

fn invalid(key: &str, field: &str, problem: &str) -> Error {
    Error::config(&format!("{key}.{field}"), problem)
}
