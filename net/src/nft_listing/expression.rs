//! The steps of a rule. They work on registers, each of which is named here by its first byte's offset.

use std::cmp::Ordering;

use crate::family::Family;

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Load {
        source: Source,
        into: usize,
    },
    SetMark {
        mark: Mark,
        from: usize,
    },
    /// Ends the rule, unless the register compares with the value in one of these ways.
    Compare {
        register: usize,
        value: Vec<u8>,
        accepted: &'static [Ordering],
    },
    Range {
        register: usize,
        low: Vec<u8>,
        high: Vec<u8>,
        is_negated: bool,
    },
    Bitwise {
        from: usize,
        into: usize,
        mask: Vec<u8>,
        xor: Vec<u8>,
    },
    /// Converts numbers of `size` bytes between the machine's byte order and the network's.
    ByteOrder {
        from: usize,
        into: usize,
        length: usize,
        size: usize,
    },
    Lookup {
        set: String,
        key: usize,
        usage: Use,
    },
    Verdict(Verdict),
    /// NAT, to the address and the port in these registers.
    Translate {
        side: Side,
        family: Family,
        address: Option<usize>,
        port: Option<usize>,
    },
    Masquerade,
    Redirect {
        port: Option<usize>,
    },
    Untrack,
    /// It only counts, logs, or changes something that decides nothing.
    Harmless,
    /// It may end the rule, as a rate limit does.
    UnknownTest,
    /// It may do anything with the packet, as a queue to a program does.
    UnknownAction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Constant(Vec<u8>),
    Header {
        header: Header,
        offset: usize,
        length: usize,
    },
    Meta(Meta),
    Mark(Mark),
    Flow(FlowKey),
    /// The `RTN_` type of the packet's address on this side.
    AddressType(Side),
    /// Not zero if the route back to the sender leaves by the link that the packet came in on.
    ReversePath,
    /// Any one of `count` numbers, by chance or by a hash.
    Choice {
        first: u32,
        count: u32,
    },
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Header {
    Link,
    Network,
    Transport,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Source,
    Destination,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    OfPacket,
    OfFlow,
}

/// For a link, the source is the side on which the packet comes in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meta {
    EtherType,
    Family,
    Protocol,
    PacketType,
    LinkIndex(Side),
    LinkName(Side),
    LinkKind(Side),
    BridgeName(Side),
}

/// What conntrack knows. The ends are those of the request, or with `of_reply` those of the reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FlowKey {
    State,
    Direction,
    Status,
    Address { side: Side, of_reply: bool },
    Port { side: Side, of_reply: bool },
}

/// What a rule does with the answer of a set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    MustBeMember,
    MustNotBeMember,
    AsVerdict,
    IntoRegister(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Accept,
    /// Also a rejection.
    Drop,
    Continue,
    Return,
    Jump(String),
    Goto(String),
    Unknown,
}
