//! Address ranges, and the order in which their addresses are offered.

use std::fmt::{self, Display};
use std::net::IpAddr;

use cleat_cni::{Cidr, Error, Result, address_number, numbered_address};
use serde::Deserialize;

/// A range as a config gives it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RangeConfig {
    pub subnet: Option<Cidr>,
    pub range_start: Option<IpAddr>,
    pub range_end: Option<IpAddr>,
    pub gateway: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub subnet: Cidr,
    pub start: IpAddr,
    pub end: IpAddr,
    pub gateway: IpAddr,
}

impl Range {
    /// `key` is the range's path in the config.
    pub fn new(config: &RangeConfig, key: &str) -> Result<Range> {
        let invalid =
            |field: &str, problem: String| Err(Error::config(&format!("{key}.{field}"), problem));
        let Some(subnet) = config.subnet else {
            return invalid("subnet", "missing; give one like 10.1.0.0/24".into());
        };
        if subnet.host_bits() < 2 {
            return invalid(
                "subnet",
                format!("{subnet} is too small to allocate from; use a shorter prefix"),
            );
        }
        if subnet != subnet.subnet() {
            return invalid(
                "subnet",
                format!("{subnet} has host bits set; write {}", subnet.subnet()),
            );
        }
        let below_broadcast = numbered_address(
            subnet.ip(),
            address_number(subnet.last()) - u128::from(subnet.is_ipv4()),
        );
        let given = |address: Option<IpAddr>, default| {
            address.map_or(default, |address| address.to_canonical())
        };
        let range = Range {
            subnet,
            start: given(config.range_start, subnet.first()),
            end: given(config.range_end, below_broadcast),
            gateway: given(config.gateway, subnet.first()),
        };
        for (field, address) in [("rangeStart", range.start), ("rangeEnd", range.end)] {
            if !subnet.contains(address) {
                return invalid(
                    field,
                    format!("{address} is not in {subnet}; choose an address inside it"),
                );
            }
        }
        if range.start > range.end {
            return invalid(
                "rangeEnd",
                format!(
                    "{} comes before rangeStart {}; swap them",
                    range.end, range.start
                ),
            );
        }
        if range.gateway.is_ipv4() != subnet.is_ipv4() {
            return invalid(
                "gateway",
                format!(
                    "{} is not of the family of {subnet}; choose one that is",
                    range.gateway
                ),
            );
        }
        Ok(range)
    }

    pub fn contains(&self, ip: IpAddr) -> bool {
        (self.start..=self.end).contains(&ip)
    }

    /// The subnet, if the range is all of it.
    pub fn brief(&self) -> String {
        let whole = Range::new(
            &RangeConfig {
                subnet: Some(self.subnet),
                ..RangeConfig::default()
            },
            "",
        );
        let is_whole = whole.is_ok_and(|whole| (whole.start, whole.end) == (self.start, self.end));
        if is_whole {
            self.subnet.to_string()
        } else {
            self.to_string()
        }
    }

    /// How many addresses pods can get.
    pub fn capacity(&self) -> u128 {
        (address_number(self.end) - address_number(self.start))
            .saturating_add(u128::from(!self.contains(self.gateway)))
    }
}

impl Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.start, self.end)
    }
}

/// Ranges of one family, from which a pod gets one address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeSet(pub Vec<Range>);

impl RangeSet {
    pub fn range_of(&self, ip: IpAddr) -> Option<&Range> {
        self.0.iter().find(|range| range.contains(ip))
    }

    pub fn capacity(&self) -> u128 {
        self.0
            .iter()
            .map(Range::capacity)
            .fold(0, u128::saturating_add)
    }

    /// Every address once, lazily, beginning after `last` and wrapping round. Each range's gateway is left out.
    pub fn after(&self, last: Option<IpAddr>) -> impl Iterator<Item = IpAddr> {
        let resume = last.and_then(|last| {
            Some((
                self.0.iter().position(|range| range.contains(last))?,
                address_number(last),
            ))
        });
        let mut spans: Vec<_> = self
            .0
            .iter()
            .map(|range| {
                (
                    range,
                    address_number(range.start)..=address_number(range.end),
                )
            })
            .collect();
        if let Some((index, last)) = resume {
            spans.rotate_left(index);
            let (range, span) = spans.remove(0);
            if last < *span.end() {
                spans.insert(0, (range, last + 1..=*span.end()));
            }
            spans.push((range, *span.start()..=last));
        }
        spans.into_iter().flat_map(|(range, span)| {
            span.map(|number| numbered_address(range.start, number))
                .filter(|ip| *ip != range.gateway)
        })
    }
}

impl Display for RangeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(
            &self
                .0
                .iter()
                .map(Range::to_string)
                .collect::<Vec<_>>()
                .join(","),
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn range(subnet: &str) -> Range {
        Range::new(
            &RangeConfig {
                subnet: subnet.parse().ok(),
                ..RangeConfig::default()
            },
            "ipam",
        )
        .unwrap()
    }

    #[test]
    fn the_top_of_the_address_space_wraps_round() {
        let set = RangeSet(vec![range("::/0")]);
        assert_eq!(set.after(Some(set.0[0].end)).next(), "::2".parse().ok());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn every_address_is_offered_once_and_the_last_one_last(
            prefixes in prop::collection::vec(27u8..=30, 1..4), third in 0u8..4, fourth in 0u8..32,
        ) {
            let set = RangeSet(prefixes.iter().enumerate().map(|(n, prefix)| range(&format!("10.0.{n}.0/{prefix}"))).collect());
            let (last, all) = (IpAddr::from([10, 0, third, fourth]), set.after(None).collect::<Vec<_>>());
            let mut expected = all.clone();
            if set.range_of(last).is_some() {
                expected.rotate_left(all.partition_point(|ip| *ip <= last));
            }
            prop_assert!(all.is_sorted_by(|a, b| a < b));
            prop_assert_eq!(all.len() as u128, set.capacity());
            prop_assert_eq!(set.after(Some(last)).collect::<Vec<_>>(), expected);
        }
    }
}
