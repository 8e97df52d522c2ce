//! The elements of sets and maps.

use super::table::Table;
use super::uapi::{
    NFTA_DATA_VALUE, NFTA_LIST_ELEM, NFTA_SET_ELEM_DATA, NFTA_SET_ELEM_KEY,
    NFTA_SET_ELEM_LIST_ELEMENTS, NFTA_SET_ELEM_LIST_SET, NFTA_SET_ELEM_USERDATA,
};
use super::user_data;
use crate::attr::{Reader, Writer};
use crate::nfnetlink;

/// A member of a set or a map. Each part of a concatenated key or value is padded to four bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Element {
    pub key: Vec<u8>,
    /// Empty in a set.
    pub value: Vec<u8>,
    pub comment: String,
}

impl Element {
    /// The elements in one reply.
    pub(crate) fn parse_all(payload: &[u8]) -> Vec<Element> {
        let Some(list) = nfnetlink::attributes(payload).get(NFTA_SET_ELEM_LIST_ELEMENTS) else {
            return Vec::new();
        };
        list.iter()
            .filter_map(|(_, element)| Element::parse(element))
            .collect()
    }

    fn parse(attributes: Reader) -> Option<Element> {
        Some(Element {
            key: read_data(attributes, NFTA_SET_ELEM_KEY)?,
            value: read_data(attributes, NFTA_SET_ELEM_DATA).unwrap_or_default(),
            comment: user_data::read_comment(attributes.get(NFTA_SET_ELEM_USERDATA)),
        })
    }

    fn write(&self, writer: Writer) -> Writer {
        let mut writer = write_data(writer, NFTA_SET_ELEM_KEY, &self.key);
        if !self.value.is_empty() {
            writer = write_data(writer, NFTA_SET_ELEM_DATA, &self.value);
        }
        if !self.comment.is_empty() {
            writer = writer.bytes(NFTA_SET_ELEM_USERDATA, &user_data::comment(&self.comment));
        }
        writer
    }
}

fn read_data(attributes: Reader, kind: u16) -> Option<Vec<u8>> {
    let value = attributes.get(kind)?.get(NFTA_DATA_VALUE)?;
    Some(value.0.to_vec())
}

fn write_data(writer: Writer, kind: u16, value: &[u8]) -> Writer {
    writer.nest(kind, |data| data.bytes(NFTA_DATA_VALUE, value))
}

/// A message about some elements of a set.
pub(super) fn elements_message(table: Table, set: &str, elements: &[Element]) -> Writer {
    list_message(table, set, elements, Element::write)
}

/// A message that names elements only by their keys, for looking them up or deleting them.
pub(super) fn keys_message(table: Table, set: &str, keys: &[&[u8]]) -> Writer {
    list_message(table, set, keys, |key, writer| {
        write_data(writer, NFTA_SET_ELEM_KEY, key)
    })
}

fn list_message<T>(
    table: Table,
    set: &str,
    items: &[T],
    write: impl Fn(&T, Writer) -> Writer,
) -> Writer {
    let message = table.message().text(NFTA_SET_ELEM_LIST_SET, set);
    message.nest(NFTA_SET_ELEM_LIST_ELEMENTS, |mut list| {
        for item in items {
            list = list.nest(NFTA_LIST_ELEM, |writer| write(item, writer));
        }
        list
    })
}
