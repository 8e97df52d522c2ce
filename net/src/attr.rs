//! Netlink attributes: a writer for messages that `netlink-packet-route` has no types for, and a reader that
//! decodes only what is asked for, so that a newer kernel's attributes cost nothing and break nothing.

use std::net::IpAddr;

use rtnetlink::packet_core::{NLA_F_NESTED, NlasIterator, parse_ip};

/// An attribute starts with its length and its kind, of two bytes each.
const HEADER_LENGTH: usize = 4;
/// Attributes and messages are padded to a multiple of this many bytes.
pub(crate) const ALIGNMENT: usize = 4;
/// Room that is reserved ahead, so that a small message is allocated once.
const SPARE_CAPACITY: usize = 256;

/// A message's payload: a fixed header, then attributes. Callers keep each attribute under 64 KiB.
#[derive(Clone, Debug, Default)]
pub(crate) struct Writer(pub Vec<u8>);

impl Writer {
    pub fn bytes(self, kind: u16, value: &[u8]) -> Writer {
        self.attribute(kind, |mut writer| {
            writer.0.extend_from_slice(value);
            writer
        })
    }

    pub fn text(self, kind: u16, value: &str) -> Writer {
        self.attribute(kind, |mut writer| {
            writer.0.extend_from_slice(value.as_bytes());
            writer.0.push(0);
            writer
        })
    }

    /// Writes the value in place, and its length afterwards.
    fn attribute(mut self, kind: u16, fill: impl FnOnce(Writer) -> Writer) -> Writer {
        let start = self.0.len();
        self.0.reserve(SPARE_CAPACITY);
        self.0.extend_from_slice(&0u16.to_ne_bytes());
        self.0.extend_from_slice(&kind.to_ne_bytes());
        let Writer(mut bytes) = fill(self);
        let length = (bytes.len() - start) as u16;
        bytes[start..start + size_of::<u16>()].copy_from_slice(&length.to_ne_bytes());
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        Writer(bytes)
    }

    /// Writes a number in network byte order, as netfilter takes them.
    pub fn be32(self, kind: u16, value: u32) -> Writer {
        self.bytes(kind, &value.to_be_bytes())
    }

    /// Nests attributes that are written already.
    pub fn nested(self, kind: u16, attributes: &Writer) -> Writer {
        self.bytes(kind | NLA_F_NESTED, &attributes.0)
    }

    /// Nests the attributes that `fill` appends to the writer that it is given.
    pub fn nest(self, kind: u16, fill: impl FnOnce(Writer) -> Writer) -> Writer {
        self.attribute(kind | NLA_F_NESTED, fill)
    }
}

/// A run of attributes, or the value of one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// What follows the first `length` bytes: the attributes after a fixed header, or a field of a struct.
    pub fn after(length: usize, payload: &'a [u8]) -> Reader<'a> {
        Reader(payload.get(length..).unwrap_or_default())
    }

    /// Each attribute's kind and value, up to the first that is malformed.
    pub fn iter(self) -> impl Iterator<Item = (u16, Reader<'a>)> {
        NlasIterator::new(self.0).map_while(|attribute| {
            let attribute = attribute.ok()?;
            let kind = attribute.kind();
            let end = usize::from(attribute.length());
            let value = attribute.into_inner().get(HEADER_LENGTH..end)?;
            Some((kind, Reader(value)))
        })
    }

    /// The value of the first attribute of a kind.
    pub fn get(self, wanted: u16) -> Option<Reader<'a>> {
        self.iter()
            .find(|(kind, _)| *kind == wanted)
            .map(|(_, value)| value)
    }

    pub fn array<const N: usize>(self) -> Option<[u8; N]> {
        self.0.first_chunk().copied()
    }

    pub fn u8(self) -> Option<u8> {
        self.0.first().copied()
    }

    pub fn u16(self) -> Option<u16> {
        self.array().map(u16::from_ne_bytes)
    }

    pub fn be16(self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u64(self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    pub fn be64(self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn u32(self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    pub fn i32(self) -> Option<i32> {
        self.array().map(i32::from_ne_bytes)
    }

    pub fn ip(self) -> Option<IpAddr> {
        parse_ip(self.0).ok()
    }

    /// The text before the first NUL.
    pub fn text(self) -> String {
        let text = self.0.split(|byte| *byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(text).into_owned()
    }
}
