//! What a rule can look at, and where the kernel finds it.

use super::datum::Datum;
use super::uapi::{
    NFT_META_IIF, NFT_META_IIFKIND, NFT_META_IIFNAME, NFT_META_L4PROTO, NFT_META_MARK,
    NFT_META_OIFNAME, NFT_PAYLOAD_LL_HEADER, NFT_PAYLOAD_NETWORK_HEADER,
    NFT_PAYLOAD_TRANSPORT_HEADER,
};
use crate::family::Family;

// The offsets of fields in their headers, in bytes.
const ETHERNET_SOURCE: u32 = 6;
const IPV4_SOURCE: u32 = 12;
const IPV4_DESTINATION: u32 = 16;
const IPV6_SOURCE: u32 = 8;
const IPV6_DESTINATION: u32 = 24;
const DESTINATION_PORT: u32 = 2;

/// A part of a packet, or a fact about it.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    Source(Family),
    Destination(Family),
    Protocol,
    DestinationPort,
    SourceMac,
    InputIndex,
    InputName,
    InputKind,
    OutputName,
    Mark,
}

pub(super) enum Location {
    /// At an offset in one of the packet's headers.
    Payload { header: u32, offset: u32 },
    /// In what the kernel knows about the packet, under this key.
    Meta(u32),
}

impl Field {
    pub(super) fn location(self) -> Location {
        match self {
            Field::Source(family) => Location::Payload {
                header: NFT_PAYLOAD_NETWORK_HEADER,
                offset: family.pick(IPV4_SOURCE, IPV6_SOURCE),
            },
            Field::Destination(family) => Location::Payload {
                header: NFT_PAYLOAD_NETWORK_HEADER,
                offset: family.pick(IPV4_DESTINATION, IPV6_DESTINATION),
            },
            Field::DestinationPort => Location::Payload {
                header: NFT_PAYLOAD_TRANSPORT_HEADER,
                offset: DESTINATION_PORT,
            },
            Field::SourceMac => Location::Payload {
                header: NFT_PAYLOAD_LL_HEADER,
                offset: ETHERNET_SOURCE,
            },
            Field::Protocol => Location::Meta(NFT_META_L4PROTO),
            Field::InputIndex => Location::Meta(NFT_META_IIF),
            Field::InputName => Location::Meta(NFT_META_IIFNAME),
            Field::InputKind => Location::Meta(NFT_META_IIFKIND),
            Field::OutputName => Location::Meta(NFT_META_OIFNAME),
            Field::Mark => Location::Meta(NFT_META_MARK),
        }
    }

    /// The size in bytes.
    pub(super) fn size(self) -> u32 {
        match self {
            Field::Source(family) | Field::Destination(family) => Datum::Address(family).size(),
            Field::DestinationPort => Datum::Port.size(),
            Field::SourceMac => Datum::Mac.size(),
            Field::Protocol => Datum::Protocol.size(),
            Field::InputName | Field::InputKind | Field::OutputName => Datum::LinkName.size(),
            Field::InputIndex | Field::Mark => size_of::<u32>() as u32,
        }
    }
}
