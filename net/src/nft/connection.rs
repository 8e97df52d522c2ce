//! The connection to nftables: committing a transaction, and the queries.

use std::cell::Cell;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use super::batch::Batch;
use super::element::{Element, keys_message};
use super::listed_rule::ListedRule;
use super::table::Table;
use super::uapi::{
    NF_DROP, NFT_MSG_GETCHAIN, NFT_MSG_GETGEN, NFT_MSG_GETRULE, NFT_MSG_GETSET, NFT_MSG_GETSETELEM,
    NFT_MSG_GETTABLE, NFTA_CHAIN_HANDLE, NFTA_CHAIN_NAME, NFTA_CHAIN_POLICY, NFTA_CHAIN_TABLE,
    NFTA_GEN_ID, NFTA_RULE_CHAIN, NFTA_SET_ELEM_LIST_SET, NFTA_SET_NAME, NFTA_TABLE_HANDLE,
    NFTA_TABLE_NAME,
};
use crate::attr::{Reader, Writer};
use crate::error::{Doing, Tolerate};
use crate::family::Family;
use crate::netlink::{Socket, leave_last_close_to_the_kernel};
use crate::nfnetlink;

/// The object is missing, or the kernel has no nftables to hold it.
const ABSENT: [Errno; 4] = [
    Errno::ENOENT,
    Errno::EOPNOTSUPP,
    Errno::EINVAL,
    Errno::EAFNOSUPPORT,
];

/// The replies to this many keys fit a socket's default receive buffer.
const KEYS_PER_QUERY: usize = 32;

/// A connection to nftables.
pub struct Nft {
    socket: Option<Socket>,
    has_deleted: Cell<bool>,
}

impl Drop for Nft {
    fn drop(&mut self) {
        if let Some(socket) = self.socket.take_if(|_| self.has_deleted.get()) {
            let carriers = leave_last_close_to_the_kernel(socket.inner.as_raw_fd());
            drop(socket);
            drop(carriers);
        }
    }
}

impl Nft {
    /// On a kernel without netfilter's netlink, every table reads as missing and every commit fails.
    pub fn open() -> io::Result<Nft> {
        let socket = Socket::open(NETLINK_NETFILTER).tolerate(&[Errno::EPROTONOSUPPORT])?;
        Ok(Nft {
            socket,
            has_deleted: Cell::new(false),
        })
    }

    /// Applies a transaction whole, or not at all.
    pub fn commit(&self, batch: &Batch) -> io::Result<()> {
        if batch.deletes {
            self.has_deleted.set(true);
        }
        let sent = match &self.socket {
            Some(socket) => batch.send(socket),
            None => Err(Errno::EOPNOTSUPP.into()),
        };
        sent.doing(format_args!("change the nftables rules"))
    }

    pub(crate) fn get<T>(
        &self,
        kind: u16,
        query: &Writer,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Option<T>> {
        let Some(socket) = &self.socket else {
            return Ok(None);
        };
        socket
            .get(kind, &query.0, parse)
            .tolerate(&ABSENT)
            .doing(format_args!("read the nftables rules"))
    }

    pub(crate) fn dump<T>(
        &self,
        kind: u16,
        query: &Writer,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let Some(socket) = &self.socket else {
            return Ok(Vec::new());
        };
        let found = socket
            .dump(kind, &query.0, parse)
            .tolerate(&ABSENT)
            .doing(format_args!("list the nftables rules"))?;
        Ok(found.unwrap_or_default())
    }

    fn exists(&self, kind: u16, query: &Writer) -> io::Result<bool> {
        let found = self.get(kind, query, |_| Some(()))?;
        Ok(found.is_some())
    }

    /// The number of the ruleset's state. Every transaction that changes something adds one.
    pub fn generation(&self) -> io::Result<u32> {
        let query = nfnetlink::message(nfnetlink::NFPROTO_UNSPEC);
        let generation = self.get(NFT_MSG_GETGEN, &query, |payload| {
            let id = nfnetlink::attributes(payload).get(NFTA_GEN_ID)?;
            Some(u32::from_be_bytes(id.array()?))
        })?;
        Ok(generation.unwrap_or(0))
    }

    /// The names of one family's tables.
    pub fn tables(&self, family: Family) -> io::Result<Vec<String>> {
        let query = nfnetlink::message(family.number());
        self.dump(NFT_MSG_GETTABLE, &query, |payload| {
            Some(nfnetlink::attributes(payload).get(NFTA_TABLE_NAME)?.text())
        })
    }

    pub fn has_table(&self, table: Table) -> io::Result<bool> {
        self.exists(NFT_MSG_GETTABLE, &table.message())
    }

    pub fn has_chain(&self, table: Table, chain: &str) -> io::Result<bool> {
        let query = table.message().text(NFTA_CHAIN_NAME, chain);
        self.exists(NFT_MSG_GETCHAIN, &query)
    }

    /// The names of a table's chains.
    pub fn chains(&self, table: Table) -> io::Result<Vec<String>> {
        self.dump(NFT_MSG_GETCHAIN, &table.message(), |payload| {
            let attributes = nfnetlink::attributes(payload);
            // The kernel lists the chains of the whole family.
            if attributes.get(NFTA_CHAIN_TABLE)?.text() != table.name {
                return None;
            }
            Some(attributes.get(NFTA_CHAIN_NAME)?.text())
        })
    }

    /// The handle of a table. One that is deleted and made again has another.
    pub fn table_handle(&self, table: Table) -> io::Result<Option<u64>> {
        self.get(NFT_MSG_GETTABLE, &table.message(), |payload| {
            let handle = nfnetlink::attributes(payload).get(NFTA_TABLE_HANDLE)?;
            handle.array().map(u64::from_be_bytes)
        })
    }

    /// The names of a table's chains, each with its handle. A table gives no handle out twice.
    pub fn chain_handles(&self, table: Table) -> io::Result<Vec<(String, u64)>> {
        self.dump(NFT_MSG_GETCHAIN, &table.message(), |payload| {
            let attributes = nfnetlink::attributes(payload);
            if attributes.get(NFTA_CHAIN_TABLE)?.text() != table.name {
                return None;
            }
            let handle = u64::from_be_bytes(attributes.get(NFTA_CHAIN_HANDLE)?.array()?);
            Some((attributes.get(NFTA_CHAIN_NAME)?.text(), handle))
        })
    }

    /// Whether a base chain exists and drops what its rules do not accept.
    pub fn drops_by_default(&self, table: Table, chain: &str) -> io::Result<bool> {
        let query = table.message().text(NFTA_CHAIN_NAME, chain);
        let drops = self.get(NFT_MSG_GETCHAIN, &query, |payload| {
            let policy = nfnetlink::attributes(payload).get(NFTA_CHAIN_POLICY);
            Some(policy.and_then(Reader::array) == Some(NF_DROP.to_be_bytes()))
        })?;
        Ok(drops.unwrap_or(false))
    }

    /// The rules of one chain, or of the whole table.
    pub fn rules(&self, table: Table, chain: Option<&str>) -> io::Result<Vec<ListedRule>> {
        let mut query = table.message();
        if let Some(chain) = chain {
            query = query.text(NFTA_RULE_CHAIN, chain);
        }
        self.dump(NFT_MSG_GETRULE, &query, ListedRule::parse)
    }

    /// The names of a table's sets and maps.
    pub fn sets(&self, table: Table) -> io::Result<Vec<String>> {
        self.dump(NFT_MSG_GETSET, &table.message(), |payload| {
            Some(nfnetlink::attributes(payload).get(NFTA_SET_NAME)?.text())
        })
    }

    pub fn elements(&self, table: Table, set: &str) -> io::Result<Vec<Element>> {
        let query = table.message().text(NFTA_SET_ELEM_LIST_SET, set);
        let pages = self.dump(NFT_MSG_GETSETELEM, &query, |payload| {
            Some(Element::parse_all(payload))
        })?;
        Ok(pages.into_iter().flatten().collect())
    }

    /// For each of the keys, the set's element that has it. A dump would take longer: for each of
    /// its pages, the kernel walks the set from the start.
    pub fn elements_with(
        &self,
        table: Table,
        set: &str,
        keys: &[&[u8]],
    ) -> io::Result<Vec<Option<Element>>> {
        let Some(socket) = &self.socket else {
            return Ok(vec![None; keys.len()]);
        };
        let mut found = Vec::with_capacity(keys.len());
        while let Some(next) = keys[found.len()..].chunks(KEYS_PER_QUERY).next() {
            let query = keys_message(table, set, next);
            let note = |reply: &[u8]| found.push(Element::parse_all(reply).pop());
            let had_all = socket
                .get_several(NFT_MSG_GETSETELEM, &query.0, next.len(), note)
                .tolerate(&ABSENT)
                .doing(format_args!("read the nftables rules"))?;
            if had_all.is_none() {
                found.push(None);
            }
        }
        Ok(found)
    }

    /// One element. Unlike a dump, this cannot miss it while the kernel resizes the set.
    pub fn element(&self, table: Table, set: &str, key: &[u8]) -> io::Result<Option<Element>> {
        let query = keys_message(table, set, &[key]);
        self.get(NFT_MSG_GETSETELEM, &query, |payload| {
            Element::parse_all(payload).pop()
        })
    }
}
