//! A list of address ranges, as the keys `sourceRanges` and `ipMasqExclude` give one.

use std::fmt;

use cleat_cni::{Cidr, Error, Result};
use cleat_net::Family;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// Each range costs a rule, through which new connections pass.
const MOST_RANGES: usize = 256;

/// Ranges of both families. They are in order, have no host bits, and do not overlap, so lists
/// that are read from a config and from rules can be compared.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Ranges(Vec<Cidr>);

impl Ranges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, family: Family) -> Vec<Cidr> {
        let mut ranges = self.0.clone();
        ranges.retain(|range| Family::of(range.ip()) == family);
        ranges
    }

    /// Refuses a list, given at the config's `key`, that is too long.
    pub fn check(&self, key: &str) -> Result<()> {
        let count = self.0.len();
        if count > MOST_RANGES {
            let problem = format!("has {count} ranges; merge them into {MOST_RANGES} or fewer");
            return Err(Error::config(key, problem));
        }
        Ok(())
    }
}

impl From<Vec<Cidr>> for Ranges {
    fn from(given: Vec<Cidr>) -> Ranges {
        let mut sorted: Vec<Cidr> = given.into_iter().map(Cidr::subnet).collect();
        // A range now comes before all those that lie in it.
        sorted.sort_by_key(|range| (range.ip(), range.prefix()));
        let mut ranges: Vec<Cidr> = Vec::new();
        for range in sorted {
            if ranges.last().is_none_or(|last| !last.contains(range.ip())) {
                ranges.push(range);
            }
        }
        Ranges(ranges)
    }
}

impl<'de> Deserialize<'de> for Ranges {
    fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Ranges, D::Error> {
        input.deserialize_seq(ListOfRanges)
    }
}

/// Reads the list, and says what to write in place of anything else.
struct ListOfRanges;

impl<'de> Visitor<'de> for ListOfRanges {
    type Value = Ranges;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(r#"a list; write it like ["192.0.2.0/24", "2001:db8::/32"]"#)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Ranges, A::Error> {
        let mut given: Vec<Cidr> = Vec::new();
        while let Some(range) = items.next_element()? {
            given.push(range);
        }
        Ok(given.into())
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    /// Tries every three of the ranges within 10.0.0.0/29, with and without host bits.
    #[test]
    fn each_given_address_is_in_one_range_and_no_other_is_in_any() {
        let addresses: Vec<IpAddr> = (0..8).map(|last| [10, 0, 0, last].into()).collect();
        let mut all: Vec<Cidr> = Vec::new();
        for address in &addresses {
            for prefix in 29..=32 {
                all.push(format!("{address}/{prefix}").parse().unwrap());
            }
        }
        let count = all.len();
        for choice in 0..count.pow(3) {
            let indexes = [choice, choice / count, choice / count / count];
            let given = indexes.map(|index| all[index % count]);
            let ranges = Ranges::from(given.to_vec()).of(Family::V4);
            for &address in &addresses {
                let is_given = given.iter().any(|range| range.contains(address));
                let holders = ranges.iter().filter(|range| range.contains(address));
                assert_eq!(holders.count(), usize::from(is_given), "{given:?}");
            }
        }
    }
}
