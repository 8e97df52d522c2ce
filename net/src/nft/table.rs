//! The name of a table.

use std::fmt::{self, Display};

use super::uapi::{NFPROTO_BRIDGE, NFPROTO_INET, NFTA_TABLE_NAME};
use crate::attr::Writer;
use crate::family::Family;
use crate::nfnetlink;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableFamily {
    Ip(Family),
    Inet,
    Bridge,
}

#[derive(Clone, Copy, Debug)]
pub struct Table<'a> {
    pub family: TableFamily,
    pub name: &'a str,
}

impl Table<'_> {
    /// The start of every message: netfilter's header, then the table's name, which has the same attribute
    /// number in all of them.
    pub(super) fn message(self) -> Writer {
        let family = match self.family {
            TableFamily::Ip(family) => family.number(),
            TableFamily::Inet => NFPROTO_INET,
            TableFamily::Bridge => NFPROTO_BRIDGE,
        };
        nfnetlink::message(family).text(NFTA_TABLE_NAME, self.name)
    }
}

impl Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let family = match self.family {
            TableFamily::Ip(family) => family.pick("ip", "ip6"),
            TableFamily::Inet => "inet",
            TableFamily::Bridge => "bridge",
        };
        write!(f, "{family} {}", self.name)
    }
}
