//! Decoding expressions. What is malformed or new to us comes out as unknown.

use std::cmp::Ordering::{Equal, Greater, Less};

use super::expression::{Expression, FlowKey, Header, Mark, Meta, Side, Source, Use, Verdict};
use super::uapi::*;
use crate::attr::Reader;
use crate::family::Family;

pub(super) fn expression(attributes: Reader) -> Expression {
    let name = attributes.get(NFTA_EXPR_NAME).unwrap_or_default().text();
    let data = attributes.get(NFTA_EXPR_DATA).unwrap_or_default();
    let parsed = match name.as_str() {
        "immediate" => immediate(data),
        "payload" => payload(data),
        "meta" => meta(data),
        "ct" => conntrack(data),
        "cmp" => comparison(data),
        "range" => range(data),
        "bitwise" => bitwise(data),
        "byteorder" => byte_order(data),
        "lookup" => lookup(data),
        "fib" => route_lookup(data),
        "numgen" => choice(data, NFTA_NG_DREG, NFTA_NG_MODULUS, NFTA_NG_OFFSET),
        "hash" => choice(data, NFTA_HASH_DREG, NFTA_HASH_MODULUS, NFTA_HASH_OFFSET),
        "nat" => translation(data),
        "masq" => Some(Expression::Masquerade),
        "redir" => Some(Expression::Redirect {
            port: register(data, NFTA_REDIR_REG_PROTO_MIN),
        }),
        "reject" => Some(Expression::Verdict(Verdict::Drop)),
        "notrack" => Some(Expression::Untrack),
        "rt" => load(data, NFTA_RT_DREG, Source::Unknown),
        // With no register to load, it sets an option such as the MSS.
        "exthdr" => load(data, NFTA_EXTHDR_DREG, Source::Unknown).or(Some(Expression::Harmless)),
        "counter" | "log" | "last" | "flow_offload" | "dup" => Some(Expression::Harmless),
        "dynset" | "objref" | "match" if cannot_fail(&name, data) => Some(Expression::Harmless),
        "dynset" | "objref" | "match" | "limit" | "quota" | "connlimit" => {
            Some(Expression::UnknownTest)
        }
        _ => None,
    };
    parsed.unwrap_or(Expression::UnknownAction)
}

fn cannot_fail(name: &str, data: Reader) -> bool {
    match name {
        "dynset" => {
            data.get(NFTA_DYNSET_EXPR).is_none() && data.get(NFTA_DYNSET_EXPRESSIONS).is_none()
        }
        "objref" => matches!(
            number(data, NFTA_OBJREF_IMM_TYPE),
            Some(NFT_OBJECT_COUNTER | NFT_OBJECT_CT_HELPER)
        ),
        _ => data.get(NFTA_MATCH_NAME).unwrap_or_default().text() == "comment",
    }
}

pub(super) fn number(attributes: Reader, kind: u16) -> Option<u32> {
    attributes.get(kind)?.array().map(u32::from_be_bytes)
}

fn size(attributes: Reader, kind: u16) -> Option<usize> {
    number(attributes, kind)?.try_into().ok()
}

pub(super) fn value(attributes: Reader, kind: u16) -> Option<Vec<u8>> {
    Some(attributes.get(kind)?.get(NFTA_DATA_VALUE)?.0.to_vec())
}

pub(super) fn verdict(attributes: Reader, kind: u16) -> Option<Verdict> {
    let verdict = attributes.get(kind)?.get(NFTA_DATA_VERDICT)?;
    let chain = verdict.get(NFTA_VERDICT_CHAIN).unwrap_or_default().text();
    Some(match number(verdict, NFTA_VERDICT_CODE)?.cast_signed() {
        NF_ACCEPT => Verdict::Accept,
        NF_DROP => Verdict::Drop,
        NFT_CONTINUE => Verdict::Continue,
        NFT_RETURN => Verdict::Return,
        NFT_JUMP => Verdict::Jump(chain),
        NFT_GOTO => Verdict::Goto(chain),
        _ => Verdict::Unknown,
    })
}

/// The same bytes have two sets of names: four registers of 16 bytes, and sixteen of 4.
fn register(attributes: Reader, kind: u16) -> Option<usize> {
    let offset = match number(attributes, kind)? {
        NFT_REG_VERDICT => return None,
        wide @ ..NFT_REG32_00 => (wide - NFT_REG_1) * NFT_REG_SIZE,
        narrow => (narrow - NFT_REG32_00).checked_mul(NFT_REG32_SIZE)?,
    };
    offset.try_into().ok()
}

fn load(data: Reader, kind: u16, source: Source) -> Option<Expression> {
    let into = register(data, kind)?;
    Some(Expression::Load { source, into })
}

fn immediate(data: Reader) -> Option<Expression> {
    if let Some(verdict) = verdict(data, NFTA_IMMEDIATE_DATA) {
        return Some(Expression::Verdict(verdict));
    }
    let constant = Source::Constant(value(data, NFTA_IMMEDIATE_DATA)?);
    load(data, NFTA_IMMEDIATE_DREG, constant)
}

fn payload(data: Reader) -> Option<Expression> {
    /// Before this offset, both IP headers have only their class of service, length and ID.
    const END_OF_HARMLESS_FIELDS: usize = 6;
    let offset = size(data, NFTA_PAYLOAD_OFFSET)?;
    let length = size(data, NFTA_PAYLOAD_LEN)?;
    let header = match number(data, NFTA_PAYLOAD_BASE)? {
        NFT_PAYLOAD_LL_HEADER => Header::Link,
        NFT_PAYLOAD_NETWORK_HEADER => Header::Network,
        NFT_PAYLOAD_TRANSPORT_HEADER => Header::Transport,
        _ => return load(data, NFTA_PAYLOAD_DREG, Source::Unknown),
    };
    if data.get(NFTA_PAYLOAD_SREG).is_some() {
        let is_harmless = header == Header::Network && offset < END_OF_HARMLESS_FIELDS;
        return is_harmless.then_some(Expression::Harmless);
    }
    let source = Source::Header {
        header,
        offset,
        length,
    };
    load(data, NFTA_PAYLOAD_DREG, source)
}

fn meta(data: Reader) -> Option<Expression> {
    let key = number(data, NFTA_META_KEY)?;
    if let Some(from) = register(data, NFTA_META_SREG) {
        return match key {
            NFT_META_MARK => Some(Expression::SetMark {
                mark: Mark::OfPacket,
                from,
            }),
            NFT_META_PKTTYPE => None,
            _ => Some(Expression::Harmless),
        };
    }
    let source = match key {
        NFT_META_MARK => Source::Mark(Mark::OfPacket),
        NFT_META_PROTOCOL => Source::Meta(Meta::EtherType),
        NFT_META_NFPROTO => Source::Meta(Meta::Family),
        NFT_META_L4PROTO => Source::Meta(Meta::Protocol),
        NFT_META_PKTTYPE => Source::Meta(Meta::PacketType),
        NFT_META_IIF => Source::Meta(Meta::LinkIndex(Side::Source)),
        NFT_META_OIF => Source::Meta(Meta::LinkIndex(Side::Destination)),
        NFT_META_IIFNAME => Source::Meta(Meta::LinkName(Side::Source)),
        NFT_META_OIFNAME => Source::Meta(Meta::LinkName(Side::Destination)),
        NFT_META_IIFKIND => Source::Meta(Meta::LinkKind(Side::Source)),
        NFT_META_OIFKIND => Source::Meta(Meta::LinkKind(Side::Destination)),
        NFT_META_BRI_IIFNAME => Source::Meta(Meta::BridgeName(Side::Source)),
        NFT_META_BRI_OIFNAME => Source::Meta(Meta::BridgeName(Side::Destination)),
        _ => Source::Unknown,
    };
    load(data, NFTA_META_DREG, source)
}

fn conntrack(data: Reader) -> Option<Expression> {
    let key = number(data, NFTA_CT_KEY)?;
    if let Some(from) = register(data, NFTA_CT_SREG) {
        let mark = Mark::OfFlow;
        return Some(match key {
            NFT_CT_MARK => Expression::SetMark { mark, from },
            _ => Expression::Harmless,
        });
    }
    let of_reply = data.get(NFTA_CT_DIRECTION).and_then(Reader::u8) == Some(IP_CT_DIR_REPLY);
    let address = |side| Source::Flow(FlowKey::Address { side, of_reply });
    let port = |side| Source::Flow(FlowKey::Port { side, of_reply });
    let source = match key {
        NFT_CT_STATE => Source::Flow(FlowKey::State),
        NFT_CT_DIRECTION => Source::Flow(FlowKey::Direction),
        NFT_CT_STATUS => Source::Flow(FlowKey::Status),
        NFT_CT_MARK => Source::Mark(Mark::OfFlow),
        NFT_CT_L3PROTOCOL => Source::Meta(Meta::Family),
        NFT_CT_PROTOCOL => Source::Meta(Meta::Protocol),
        NFT_CT_SRC_IP | NFT_CT_SRC_IP6 => address(Side::Source),
        NFT_CT_DST_IP | NFT_CT_DST_IP6 => address(Side::Destination),
        NFT_CT_PROTO_SRC => port(Side::Source),
        NFT_CT_PROTO_DST => port(Side::Destination),
        _ => Source::Unknown,
    };
    load(data, NFTA_CT_DREG, source)
}

fn comparison(data: Reader) -> Option<Expression> {
    Some(Expression::Compare {
        register: register(data, NFTA_CMP_SREG)?,
        value: value(data, NFTA_CMP_DATA)?,
        accepted: match number(data, NFTA_CMP_OP)? {
            NFT_CMP_EQ => &[Equal],
            NFT_CMP_NEQ => &[Less, Greater],
            NFT_CMP_LT => &[Less],
            NFT_CMP_LTE => &[Less, Equal],
            NFT_CMP_GT => &[Greater],
            NFT_CMP_GTE => &[Greater, Equal],
            _ => return None,
        },
    })
}

fn range(data: Reader) -> Option<Expression> {
    Some(Expression::Range {
        register: register(data, NFTA_RANGE_SREG)?,
        low: value(data, NFTA_RANGE_FROM_DATA)?,
        high: value(data, NFTA_RANGE_TO_DATA)?,
        is_negated: number(data, NFTA_RANGE_OP)? != NFT_RANGE_EQ,
    })
}

fn bitwise(data: Reader) -> Option<Expression> {
    // A shift has no mask, and nor has an operation on two registers.
    let Some(mask) = value(data, NFTA_BITWISE_MASK) else {
        return load(data, NFTA_BITWISE_DREG, Source::Unknown);
    };
    Some(Expression::Bitwise {
        from: register(data, NFTA_BITWISE_SREG)?,
        into: register(data, NFTA_BITWISE_DREG)?,
        mask,
        xor: value(data, NFTA_BITWISE_XOR)?,
    })
}

fn byte_order(data: Reader) -> Option<Expression> {
    Some(Expression::ByteOrder {
        from: register(data, NFTA_BYTEORDER_SREG)?,
        into: register(data, NFTA_BYTEORDER_DREG)?,
        length: size(data, NFTA_BYTEORDER_LEN)?,
        size: size(data, NFTA_BYTEORDER_SIZE).filter(|size| *size > 0)?,
    })
}

fn lookup(data: Reader) -> Option<Expression> {
    let flags = number(data, NFTA_LOOKUP_FLAGS).unwrap_or(0);
    let usage = match number(data, NFTA_LOOKUP_DREG) {
        Some(NFT_REG_VERDICT) => Use::AsVerdict,
        Some(_) => Use::IntoRegister(register(data, NFTA_LOOKUP_DREG)?),
        None if flags & NFT_LOOKUP_F_INV != 0 => Use::MustNotBeMember,
        None => Use::MustBeMember,
    };
    Some(Expression::Lookup {
        set: data.get(NFTA_LOOKUP_SET)?.text(),
        key: register(data, NFTA_LOOKUP_SREG)?,
        usage,
    })
}

fn route_lookup(data: Reader) -> Option<Expression> {
    let flags = number(data, NFTA_FIB_FLAGS)?;
    let is_of_sender = flags & NFTA_FIB_F_SADDR != 0;
    let is_by_in_link = flags & NFTA_FIB_F_IIF != 0;
    let asks_for_presence = flags & NFTA_FIB_F_PRESENT != 0;
    let source = match number(data, NFTA_FIB_RESULT)? {
        NFT_FIB_RESULT_ADDRTYPE if is_by_in_link || asks_for_presence => Source::Unknown,
        NFT_FIB_RESULT_ADDRTYPE if is_of_sender => Source::AddressType(Side::Source),
        NFT_FIB_RESULT_ADDRTYPE => Source::AddressType(Side::Destination),
        NFT_FIB_RESULT_OIF if is_of_sender => Source::ReversePath,
        _ => Source::Unknown,
    };
    load(data, NFTA_FIB_DREG, source)
}

fn choice(data: Reader, into: u16, modulus: u16, offset: u16) -> Option<Expression> {
    let source = Source::Choice {
        first: number(data, offset).unwrap_or(0),
        count: number(data, modulus)?,
    };
    load(data, into, source)
}

fn translation(data: Reader) -> Option<Expression> {
    let address = register(data, NFTA_NAT_REG_ADDR_MIN);
    let is_to_a_range =
        register(data, NFTA_NAT_REG_ADDR_MAX).is_some_and(|last| Some(last) != address);
    if is_to_a_range || number(data, NFTA_NAT_FLAGS).unwrap_or(0) & NF_NAT_RANGE_NETMAP != 0 {
        return None;
    }
    let family = number(data, NFTA_NAT_FAMILY)?;
    let mut families = Family::BOTH.into_iter();
    Some(Expression::Translate {
        side: match number(data, NFTA_NAT_TYPE)? {
            NFT_NAT_DNAT => Side::Destination,
            _ => Side::Source,
        },
        family: families.find(|known| u32::from(known.number()) == family)?,
        address,
        port: register(data, NFTA_NAT_REG_PROTO_MIN),
    })
}
