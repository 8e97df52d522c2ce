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

impl TableFamily {
    pub(crate) fn number(self) -> u8 {
        match self {
            TableFamily::Ip(family) => family.number(),
            TableFamily::Inet => NFPROTO_INET,
            TableFamily::Bridge => NFPROTO_BRIDGE,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Table<'a> {
    pub family: TableFamily,
    pub name: &'a str,
}

impl Table<'_> {
    /// The start of every message: netfilter's header, then the table's name, which has the same attribute
    /// number in all of them.
    pub(crate) fn message(self) -> Writer {
        nfnetlink::message(self.family.number()).text(NFTA_TABLE_NAME, self.name)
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
