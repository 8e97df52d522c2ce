//! A transaction: built first, then sent whole.

use std::io;

use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};

use super::{Element, Rule, SUBSYSTEM, Table, comment_data};
use crate::Family;
use crate::attr::Writer;
use crate::netlink::{Socket, frame};

const NEW_TABLE: u16 = 0;
const DELETE_TABLE: u16 = 2;
const NEW_CHAIN: u16 = 3;
const DELETE_CHAIN: u16 = 5;
const NEW_RULE: u16 = 6;
const DELETE_RULE: u16 = 8;
const NEW_SET: u16 = 9;
const DELETE_SET: u16 = 11;
const NEW_ELEMENTS: u16 = 12;
const DELETE_ELEMENTS: u16 = 14;
const BEGIN: u16 = 16;
const END: u16 = 17;
/// Keeps a list of the largest elements under an attribute's 64 KiB.
const ELEMENTS_PER_MESSAGE: usize = 256;
/// Fits the default send buffer.
const SMALL_BATCH: usize = 96 << 10;

/// Where a base chain sees packets.
#[derive(Clone, Copy, Debug)]
pub struct Hook {
    pub nat: bool,
    pub point: u32,
    pub priority: i32,
}

impl Hook {
    pub const PREROUTING: u32 = 0;
    pub const FORWARD: u32 = 2;
    pub const OUTPUT: u32 = 3;
    pub const POSTROUTING: u32 = 4;
}

/// The type of one part of a key or value. The kernel needs only its size; `nft list` needs its number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Datum {
    Address(Family),
    Mac,
    Protocol,
    Port,
    LinkName,
}

impl Datum {
    fn number_and_size(self) -> (u32, u32) {
        match self {
            Datum::Address(family) => family.pick((7, 4), (8, 16)),
            Datum::Mac => (9, 6),
            Datum::Protocol => (12, 1),
            Datum::Port => (13, 2),
            Datum::LinkName => (41, 16),
        }
    }

    fn concatenated(parts: &[Datum]) -> (u32, u32) {
        let parts = parts.iter().map(|part| part.number_and_size());
        parts.fold((0, 0), |(all, total), (number, size)| {
            (all << 6 | number, total + size.next_multiple_of(4))
        })
    }
}

#[derive(Default)]
pub struct Batch(Vec<Vec<u8>>);

impl Batch {
    fn push(&mut self, kind: u16, flags: u16, payload: &Writer) {
        let mut message = Vec::new();
        frame(&mut message, SUBSYSTEM | kind, flags, 0, &payload.0);
        self.0.push(message);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_table(&mut self, table: Table) {
        self.push(NEW_TABLE, NLM_F_CREATE, &table.message());
    }

    pub fn delete_table(&mut self, table: Table) {
        self.push(DELETE_TABLE, 0, &table.message());
    }

    pub fn add_chain(&mut self, table: Table, name: &str, hook: Option<Hook>) {
        let mut chain = table.message().text(3, name);
        if let Some(hook) = hook {
            chain = chain.nest(4, |place| {
                place
                    .be32(1, hook.point)
                    .be32(2, hook.priority.cast_unsigned())
            });
            chain = chain.text(7, if hook.nat { "nat" } else { "filter" });
        }
        self.push(NEW_CHAIN, NLM_F_CREATE, &chain);
    }

    /// Deletes a chain with its rules.
    pub fn delete_chain(&mut self, table: Table, name: &str) {
        self.push(DELETE_CHAIN, 0, &table.message().text(3, name));
    }

    pub fn add_rule(&mut self, table: Table, chain: &str, rule: &Rule, comment: &str) {
        let message = table
            .message()
            .text(2, chain)
            .nested(4, &rule.expressions)
            .bytes(7, &comment_data(comment));
        self.push(NEW_RULE, NLM_F_CREATE | NLM_F_APPEND, &message);
    }

    pub fn delete_rule(&mut self, table: Table, chain: &str, handle: u64) {
        self.push(
            DELETE_RULE,
            0,
            &table
                .message()
                .text(2, chain)
                .bytes(3, &handle.to_be_bytes()),
        );
    }

    /// Deletes every rule of a table, and keeps its chains and sets.
    pub fn flush_rules(&mut self, table: Table) {
        self.push(DELETE_RULE, 0, &table.message());
    }

    /// Adds a set, or with a `value` a map.
    pub fn add_set(&mut self, table: Table, name: &str, key: &[Datum], value: &[Datum]) {
        let (key_type, key_size) = Datum::concatenated(key);
        let mut set = table
            .message()
            .text(2, name)
            .be32(4, key_type)
            .be32(5, key_size)
            .be32(10, self.0.len() as u32);
        if !value.is_empty() {
            let ((value_type, value_size), map) = (Datum::concatenated(value), 8);
            set = set.be32(3, map).be32(6, value_type).be32(7, value_size);
        }
        if key == [Datum::LinkName] {
            // Tells `nft list` that the key is in host byte order.
            set = set.bytes(13, &[&[0, 4][..], &1u32.to_ne_bytes()].concat());
        }
        self.push(NEW_SET, NLM_F_CREATE, &set);
    }

    pub fn delete_set(&mut self, table: Table, name: &str) {
        self.push(DELETE_SET, 0, &table.message().text(2, name));
    }

    /// Adds elements. A key that exists already fails the transaction with `EEXIST`.
    pub fn create_elements(&mut self, table: Table, set: &str, elements: &[Element]) {
        self.push_elements(
            NEW_ELEMENTS,
            NLM_F_CREATE | NLM_F_EXCL,
            table,
            set,
            elements,
        );
    }

    /// Adds elements. One that exists already is no error.
    pub fn ensure_elements(&mut self, table: Table, set: &str, elements: &[Element]) {
        self.push_elements(NEW_ELEMENTS, NLM_F_CREATE, table, set, elements);
    }

    /// Deletes by key, whoever added it. A key that is missing fails the transaction.
    pub fn delete_elements(&mut self, table: Table, set: &str, elements: &[Element]) {
        let keys: Vec<_> = elements
            .iter()
            .map(|element| Element {
                key: element.key.clone(),
                ..Element::default()
            })
            .collect();
        self.push_elements(DELETE_ELEMENTS, 0, table, set, &keys);
    }

    fn push_elements(
        &mut self,
        kind: u16,
        flags: u16,
        table: Table,
        set: &str,
        elements: &[Element],
    ) {
        for chunk in elements.chunks(ELEMENTS_PER_MESSAGE) {
            let list = |list| chunk.iter().fold(list, |list, element| element.write(list));
            self.push(kind, flags, &table.message().text(2, set).nest(3, list));
        }
    }

    /// In a user namespace the send buffer is capped, and a batch beyond the cap goes as several.
    pub(super) fn send(&self, socket: &Socket) -> io::Result<()> {
        let size = self.0.iter().map(Vec::len).sum();
        let room = if size > SMALL_BATCH {
            socket.reserve(size)?
        } else {
            SMALL_BATCH
        };
        let boundary = [&[0, 0][..], &(SUBSYSTEM >> 8).to_be_bytes()].concat();
        let mut messages = self.0.iter().peekable();
        while let Some(first) = messages.next() {
            let mut datagram = Vec::with_capacity(size.min(room) + 64);
            frame(&mut datagram, BEGIN, 0, 0, &boundary);
            let start = datagram.len();
            datagram.extend(first);
            while let Some(message) =
                messages.next_if(|message| datagram.len() - start + message.len() <= room)
            {
                datagram.extend(message);
            }
            frame(&mut datagram, END, 0, 0, &boundary);
            socket.send_all(&datagram)?;
        }
        Ok(())
    }
}
