//! A set of ranges, and the order in which its addresses are offered.

use std::fmt::{self, Display};
use std::net::IpAddr;

use cleat_cni::{address_number, numbered_address};

use crate::range::Range;

/// Ranges of one family, from which a pod gets one address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeSet(pub Vec<Range>);

impl RangeSet {
    pub fn range_of(&self, ip: IpAddr) -> Option<&Range> {
        self.0.iter().find(|range| range.contains(ip))
    }

    /// How many addresses pods can get.
    pub fn capacity(&self) -> u128 {
        let mut total: u128 = 0;
        for range in &self.0 {
            total = total.saturating_add(range.capacity());
        }
        total
    }

    /// Yields every address once, lazily, beginning after `last` and wrapping round. Each range's
    /// gateway is left out.
    pub fn after(&self, last: Option<IpAddr>) -> impl Iterator<Item = IpAddr> {
        self.ranges_after(last).into_iter().flat_map(addresses_of)
    }

    /// The ranges in the order of their turn. The one that holds `last` is cut in two: the part
    /// after `last` comes first, and the part up to `last` comes at the end.
    fn ranges_after(&self, last: Option<IpAddr>) -> Vec<Range> {
        let Some(last) = last else {
            return self.0.clone();
        };
        let Some(index) = self.0.iter().position(|range| range.contains(last)) else {
            return self.0.clone();
        };
        let current = self.0[index];
        let mut ranges = Vec::new();
        if last < current.end {
            let next = numbered_address(last, address_number(last) + 1);
            ranges.push(Range {
                start: next,
                ..current
            });
        }
        ranges.extend_from_slice(&self.0[index + 1..]);
        ranges.extend_from_slice(&self.0[..index]);
        ranges.push(Range {
            end: last,
            ..current
        });
        ranges
    }
}

/// A range's addresses in order, without its gateway.
fn addresses_of(range: Range) -> impl Iterator<Item = IpAddr> {
    let numbers = address_number(range.start)..=address_number(range.end);
    numbers
        .map(move |number| numbered_address(range.start, number))
        .filter(move |ip| *ip != range.gateway)
}

impl Display for RangeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<String> = self.0.iter().map(Range::to_string).collect();
        f.pad(&ranges.join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::range::RangeConfig;

    fn range(subnet: &str) -> Range {
        let config = RangeConfig {
            subnet: subnet.parse().ok(),
            ..RangeConfig::default()
        };
        Range::new(&config, "ipam").unwrap()
    }

    #[test]
    fn the_top_of_the_address_space_wraps_round() {
        let set = RangeSet(vec![range("::/0")]);
        assert_eq!(set.after(Some(set.0[0].end)).next(), "::2".parse().ok());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(2),
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_address_is_offered_once_and_the_last_one_last(
            prefixes in prop::collection::vec(27u8..=30, 1..4),
            third in 0u8..4,
            fourth in 0u8..32,
        ) {
            let mut set = RangeSet(Vec::new());
            for (index, prefix) in prefixes.iter().enumerate() {
                set.0.push(range(&format!("10.0.{index}.0/{prefix}")));
            }
            let last = IpAddr::from([10, 0, third, fourth]);
            let all: Vec<IpAddr> = set.after(None).collect();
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
