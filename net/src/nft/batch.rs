//! A transaction: built first, then sent whole.

use std::io;

use rtnetlink::packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};

use super::datum::{Concatenation, Datum};
use super::element::{Element, elements_message, keys_message};
use super::rule::Rule;
use super::table::Table;
use super::uapi::*;
use super::user_data;
use crate::attr::Writer;
use crate::netlink::{Socket, frame};
use crate::nfnetlink;

/// This many of the largest elements stay under an attribute's limit of 64 KiB.
const ELEMENTS_PER_MESSAGE: usize = 256;
/// A batch of up to this many bytes fits the default send buffer.
const SMALL_BATCH: usize = 96 * 1024;
/// Room for the two messages that begin and end a transaction.
const BOUNDARIES_SIZE: usize = 64;
const DELETIONS: [u16; 5] = [
    NFT_MSG_DELTABLE,
    NFT_MSG_DELCHAIN,
    NFT_MSG_DELRULE,
    NFT_MSG_DELSET,
    NFT_MSG_DELSETELEM,
];
/// No reply is matched to its request, so the requests are not numbered.
const NO_SEQUENCE: u32 = 0;

/// Where a base chain sees packets.
#[derive(Clone, Copy, Debug)]
pub struct Hook {
    /// Whether the chain is of type `nat`. If not, it is of type `filter`.
    pub nat: bool,
    /// One of the constants below.
    pub point: u32,
    pub priority: i32,
}

impl Hook {
    pub const PREROUTING: u32 = 0;
    pub const FORWARD: u32 = 2;
    pub const OUTPUT: u32 = 3;
    pub const POSTROUTING: u32 = 4;
}

/// Changes that [`Nft::commit`](super::Nft::commit) applies together.
#[derive(Default)]
pub struct Batch {
    messages: Vec<Vec<u8>>,
    pub(super) deletes: bool,
}

impl Batch {
    fn push(&mut self, kind: u16, flags: u16, payload: &Writer) {
        let mut message = Vec::new();
        frame(&mut message, kind, flags, NO_SEQUENCE, &payload.0);
        self.messages.push(message);
        self.deletes |= DELETIONS.contains(&kind);
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn add_table(&mut self, table: Table) {
        self.push(NFT_MSG_NEWTABLE, NLM_F_CREATE, &table.message());
    }

    pub fn delete_table(&mut self, table: Table) {
        self.push(NFT_MSG_DELTABLE, 0, &table.message());
    }

    /// Adds a chain, which is a base chain if it has a hook.
    pub fn add_chain(&mut self, table: Table, name: &str, hook: Option<Hook>) {
        let mut message = table.message().text(NFTA_CHAIN_NAME, name);
        if let Some(hook) = hook {
            message = message.nest(NFTA_CHAIN_HOOK, |writer| {
                writer
                    .be32(NFTA_HOOK_HOOKNUM, hook.point)
                    .be32(NFTA_HOOK_PRIORITY, hook.priority.cast_unsigned())
            });
            let chain_type = if hook.nat { "nat" } else { "filter" };
            message = message.text(NFTA_CHAIN_TYPE, chain_type);
        }
        self.push(NFT_MSG_NEWCHAIN, NLM_F_CREATE, &message);
    }

    /// Deletes a chain with its rules.
    pub fn delete_chain(&mut self, table: Table, name: &str) {
        let message = table.message().text(NFTA_CHAIN_NAME, name);
        self.push(NFT_MSG_DELCHAIN, 0, &message);
    }

    /// Appends a rule to a chain.
    pub fn add_rule(&mut self, table: Table, chain: &str, rule: &Rule, comment: &str) {
        let message = table
            .message()
            .text(NFTA_RULE_CHAIN, chain)
            .nested(NFTA_RULE_EXPRESSIONS, &rule.expressions)
            .bytes(NFTA_RULE_USERDATA, &user_data::comment(comment));
        self.push(NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, &message);
    }

    pub fn delete_rule(&mut self, table: Table, chain: &str, handle: u64) {
        let message = table
            .message()
            .text(NFTA_RULE_CHAIN, chain)
            .bytes(NFTA_RULE_HANDLE, &handle.to_be_bytes());
        self.push(NFT_MSG_DELRULE, 0, &message);
    }

    /// Deletes every rule of a table, and keeps its chains and sets.
    pub fn flush_rules(&mut self, table: Table) {
        self.push(NFT_MSG_DELRULE, 0, &table.message());
    }

    /// Adds a set, or with a `value` a map.
    pub fn add_set(&mut self, table: Table, name: &str, key: &[Datum], value: &[Datum]) {
        let key_type = Concatenation::of(key);
        // The kernel requires an id that is unique within the transaction.
        let id = self.messages.len() as u32;
        let mut message = table
            .message()
            .text(NFTA_SET_NAME, name)
            .be32(NFTA_SET_KEY_TYPE, key_type.type_number)
            .be32(NFTA_SET_KEY_LEN, key_type.size)
            .be32(NFTA_SET_ID, id);
        if !value.is_empty() {
            let value_type = Concatenation::of(value);
            message = message
                .be32(NFTA_SET_FLAGS, NFT_SET_MAP)
                .be32(NFTA_SET_DATA_TYPE, value_type.type_number)
                .be32(NFTA_SET_DATA_LEN, value_type.size);
        }
        if key == [Datum::LinkName] {
            message = message.bytes(NFTA_SET_USERDATA, &user_data::key_in_host_byte_order());
        }
        self.push(NFT_MSG_NEWSET, NLM_F_CREATE, &message);
    }

    pub fn delete_set(&mut self, table: Table, name: &str) {
        let message = table.message().text(NFTA_SET_NAME, name);
        self.push(NFT_MSG_DELSET, 0, &message);
    }

    /// Adds elements. A key that exists already fails the transaction with `EEXIST`.
    pub fn create_elements(&mut self, table: Table, set: &str, elements: &[Element]) {
        self.push_new_elements(NLM_F_CREATE | NLM_F_EXCL, table, set, elements);
    }

    /// Adds elements. One that exists already is no error.
    pub fn ensure_elements(&mut self, table: Table, set: &str, elements: &[Element]) {
        self.push_new_elements(NLM_F_CREATE, table, set, elements);
    }

    /// Deletes by key, whoever added it. A key that is missing fails the transaction.
    pub fn delete_elements(&mut self, table: Table, set: &str, elements: &[Element]) {
        for chunk in elements.chunks(ELEMENTS_PER_MESSAGE) {
            let keys: Vec<&[u8]> = chunk.iter().map(|element| &element.key[..]).collect();
            self.push(NFT_MSG_DELSETELEM, 0, &keys_message(table, set, &keys));
        }
    }

    fn push_new_elements(&mut self, flags: u16, table: Table, set: &str, elements: &[Element]) {
        for chunk in elements.chunks(ELEMENTS_PER_MESSAGE) {
            let message = elements_message(table, set, chunk);
            self.push(NFT_MSG_NEWSETELEM, flags, &message);
        }
    }

    /// Sends the batch. In a user namespace the send buffer is capped, and a batch beyond the cap goes as
    /// several transactions.
    pub(super) fn send(&self, socket: &Socket) -> io::Result<()> {
        let size = self.messages.iter().map(Vec::len).sum();
        let room = if size > SMALL_BATCH {
            socket.reserve(size)?
        } else {
            SMALL_BATCH
        };
        let boundary = nfnetlink::batch_boundary(NFNL_SUBSYS_NFTABLES);
        let mut rest = &self.messages[..];
        while !rest.is_empty() {
            let count = count_fitting(rest, room);
            let mut datagram = Vec::with_capacity(size.min(room) + BOUNDARIES_SIZE);
            frame(
                &mut datagram,
                NFNL_MSG_BATCH_BEGIN,
                0,
                NO_SEQUENCE,
                &boundary,
            );
            for message in &rest[..count] {
                datagram.extend(message);
            }
            frame(&mut datagram, NFNL_MSG_BATCH_END, 0, NO_SEQUENCE, &boundary);
            socket.send_all(&datagram)?;
            rest = &rest[count..];
        }
        Ok(())
    }
}

/// How many of the first messages fit in `room` bytes. The very first counts, however large it is.
fn count_fitting(messages: &[Vec<u8>], room: usize) -> usize {
    let mut size = 0;
    for (count, message) in messages.iter().enumerate() {
        size += message.len();
        if size > room {
            return count.max(1);
        }
    }
    messages.len()
}
