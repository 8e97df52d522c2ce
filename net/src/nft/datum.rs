//! The types of the keys and values in sets and maps.

use super::uapi::NFT_REG32_SIZE;
use crate::family::Family;

// The numbers that `nft` gives its types, from its datatype.h.
const TYPE_IPADDR: u32 = 7;
const TYPE_IP6ADDR: u32 = 8;
const TYPE_ETHERADDR: u32 = 9;
const TYPE_INET_PROTOCOL: u32 = 12;
const TYPE_INET_SERVICE: u32 = 13;
const TYPE_IFNAME: u32 = 41;
/// The type of a concatenation holds the type of each part in this many bits.
const TYPE_BITS: u32 = 6;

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
    fn type_number(self) -> u32 {
        match self {
            Datum::Address(family) => family.pick(TYPE_IPADDR, TYPE_IP6ADDR),
            Datum::Mac => TYPE_ETHERADDR,
            Datum::Protocol => TYPE_INET_PROTOCOL,
            Datum::Port => TYPE_INET_SERVICE,
            Datum::LinkName => TYPE_IFNAME,
        }
    }

    /// The size in bytes.
    pub(super) fn size(self) -> u32 {
        match self {
            Datum::Address(Family::V4) => 4,
            Datum::Address(Family::V6) => 16,
            Datum::Mac => 6,
            Datum::Protocol => 1,
            Datum::Port => 2,
            Datum::LinkName => 16,
        }
    }
}

/// The type of a whole key or value.
pub(super) struct Concatenation {
    pub type_number: u32,
    /// The size in bytes, with each part padded to whole registers.
    pub size: u32,
}

impl Concatenation {
    pub fn of(parts: &[Datum]) -> Concatenation {
        let mut type_number = 0;
        let mut size = 0;
        for part in parts {
            type_number = type_number << TYPE_BITS | part.type_number();
            size += part.size().next_multiple_of(NFT_REG32_SIZE);
        }
        Concatenation { type_number, size }
    }
}
