//! nftables over netlink: transactions, and reading back what is there.

mod batch;
mod rule;

use std::fmt::{self, Display};
use std::io;

use netlink_sys::protocols::NETLINK_NETFILTER;
use nix::errno::Errno;

pub use batch::{Batch, Datum, Hook};
pub use rule::{Field, Rule};

use crate::Family;
use crate::attr::{Reader, Writer};
use crate::error::{Doing, Tolerate};
use crate::netlink::Socket;

const SUBSYSTEM: u16 = 10 << 8;
const GET_TABLE: u16 = SUBSYSTEM | 1;
const GET_CHAIN: u16 = SUBSYSTEM | 4;
const GET_RULE: u16 = SUBSYSTEM | 7;
const GET_SET: u16 = SUBSYSTEM | 10;
const GET_ELEMENT: u16 = SUBSYSTEM | 13;

/// The object is missing, or the kernel has no nftables to hold it.
const ABSENT: [Errno; 4] = [
    Errno::ENOENT,
    Errno::EOPNOTSUPP,
    Errno::EINVAL,
    Errno::EAFNOSUPPORT,
];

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
    /// The start of every message: netfilter's header, then the table's name, which is always attribute 1.
    fn message(self) -> Writer {
        let family = match self.family {
            TableFamily::Ip(family) => family.number(),
            TableFamily::Inet => 1,
            TableFamily::Bridge => 7,
        };
        Writer(vec![family, 0, 0, 0]).text(1, self.name)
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

/// A member of a set or a map. Each part of a concatenated key or value is padded to four bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Element {
    pub key: Vec<u8>,
    /// Empty in a set.
    pub value: Vec<u8>,
    pub comment: String,
}

impl Element {
    pub(crate) fn parse_all(payload: &[u8]) -> Vec<Element> {
        let list = Reader::after(4, payload).get(3).unwrap_or_default();
        let parse = |(_, element): (u16, Reader)| {
            let data = |kind| Some(element.get(kind)?.get(1)?.0.to_vec());
            Some(Element {
                key: data(1)?,
                value: data(2).unwrap_or_default(),
                comment: comment(element.get(6)),
            })
        };
        list.iter().filter_map(parse).collect()
    }

    fn write(&self, list: Writer) -> Writer {
        list.nest(1, |mut element| {
            element = element.nest(1, |key| key.bytes(1, &self.key));
            if !self.value.is_empty() {
                element = element.nest(2, |value| value.bytes(1, &self.value));
            }
            if self.comment.is_empty() {
                element
            } else {
                element.bytes(6, &comment_data(&self.comment))
            }
        })
    }
}

/// A rule as the kernel lists it.
#[derive(Clone, Debug)]
pub struct ListedRule {
    pub chain: String,
    pub handle: u64,
    pub comment: String,
    /// The constants that it compares with or loads, in order.
    pub constants: Vec<Vec<u8>>,
}

impl ListedRule {
    pub(crate) fn parse(payload: &[u8]) -> Option<ListedRule> {
        let attributes = Reader::after(4, payload);
        let constant = |(_, expression): (u16, Reader)| {
            let data = match expression.get(1)?.text().as_str() {
                "cmp" => 3,
                "immediate" => 2,
                _ => return None,
            };
            Some(expression.get(2)?.get(data)?.get(1)?.0.to_vec())
        };
        Some(ListedRule {
            chain: attributes.get(2)?.text(),
            handle: u64::from_be_bytes(attributes.get(3)?.array()?),
            comment: comment(attributes.get(7)),
            constants: attributes
                .get(4)
                .unwrap_or_default()
                .iter()
                .filter_map(constant)
                .collect(),
        })
    }
}

/// The comment in an object's user data, where `nft` puts it first: type 0, length, text.
fn comment(user_data: Option<Reader>) -> String {
    match user_data.unwrap_or_default().0 {
        [0, _, text @ ..] => Reader(text).text(),
        _ => String::new(),
    }
}

fn comment_data(comment: &str) -> Vec<u8> {
    let text = &comment.as_bytes()[..comment.len().min(127)];
    [&[0, text.len() as u8 + 1], text, &[0]].concat()
}

/// A connection to nftables. Dropping it after a deletion waits about 10 ms for the kernel, so drop it last.
pub struct Nft(Option<Socket>);

impl Nft {
    /// On a kernel without netfilter's netlink, every table reads as missing and every commit fails.
    pub fn open() -> io::Result<Nft> {
        Socket::open(NETLINK_NETFILTER)
            .tolerate(&[Errno::EPROTONOSUPPORT])
            .map(Nft)
    }

    fn socket(&self) -> io::Result<&Socket> {
        self.0.as_ref().ok_or_else(|| Errno::EOPNOTSUPP.into())
    }

    /// Applies a transaction whole, or not at all.
    pub fn commit(&self, batch: &Batch) -> io::Result<()> {
        self.socket()
            .and_then(|socket| batch.send(socket))
            .doing(format_args!("change the nftables rules"))
    }

    fn get<T>(
        &self,
        kind: u16,
        query: &Writer,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Option<T>> {
        let found = self
            .socket()
            .and_then(|socket| socket.get(kind, &query.0, parse));
        found
            .tolerate(&ABSENT)
            .doing(format_args!("read the nftables rules"))
    }

    fn dump<T>(
        &self,
        kind: u16,
        query: &Writer,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let found = self
            .socket()
            .and_then(|socket| socket.dump(kind, &query.0, parse));
        Ok(found
            .tolerate(&ABSENT)
            .doing(format_args!("list the nftables rules"))?
            .unwrap_or_default())
    }

    pub fn has_table(&self, table: Table) -> io::Result<bool> {
        Ok(self
            .get(GET_TABLE, &table.message(), |_| Some(()))?
            .is_some())
    }

    pub fn has_chain(&self, table: Table, chain: &str) -> io::Result<bool> {
        Ok(self
            .get(GET_CHAIN, &table.message().text(3, chain), |_| Some(()))?
            .is_some())
    }

    /// The names of a table's chains. The kernel lists those of the whole family.
    pub fn chains(&self, table: Table) -> io::Result<Vec<String>> {
        self.dump(GET_CHAIN, &table.message(), |payload| {
            let attributes = Reader::after(4, payload);
            (attributes.get(1)?.text() == table.name).then_some(attributes.get(3)?.text())
        })
    }

    /// Whether a base chain exists and drops what its rules do not accept.
    pub fn drops_by_default(&self, table: Table, chain: &str) -> io::Result<bool> {
        let drops = |payload: &[u8]| {
            Some(Reader::after(4, payload).get(5).and_then(Reader::u32) == Some(0))
        };
        Ok(self.get(GET_CHAIN, &table.message().text(3, chain), drops)? == Some(true))
    }

    /// The rules of one chain, or of the whole table.
    pub fn rules(&self, table: Table, chain: Option<&str>) -> io::Result<Vec<ListedRule>> {
        let query = chain
            .into_iter()
            .fold(table.message(), |query, chain| query.text(2, chain));
        self.dump(GET_RULE, &query, ListedRule::parse)
    }

    /// The names of a table's sets and maps.
    pub fn sets(&self, table: Table) -> io::Result<Vec<String>> {
        self.dump(GET_SET, &table.message(), |payload| {
            Some(Reader::after(4, payload).get(2)?.text())
        })
    }

    pub fn elements(&self, table: Table, set: &str) -> io::Result<Vec<Element>> {
        let pages = self.dump(GET_ELEMENT, &table.message().text(2, set), |payload| {
            Some(Element::parse_all(payload))
        })?;
        Ok(pages.into_iter().flatten().collect())
    }

    /// One element. Unlike a dump, this cannot miss it while the kernel resizes the set.
    pub fn element(&self, table: Table, set: &str, key: &[u8]) -> io::Result<Option<Element>> {
        let wanted = Element {
            key: key.into(),
            ..Element::default()
        };
        let query = table
            .message()
            .text(2, set)
            .nest(3, |list| wanted.write(list));
        self.get(GET_ELEMENT, &query, |payload| {
            Element::parse_all(payload).pop()
        })
    }
}
