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
    /// An element that only names a key, for looking it up or deleting it.
    pub(super) fn with_key(key: &[u8]) -> Element {
        Element {
            key: key.to_vec(),
            ..Element::default()
        }
    }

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
        let mut writer = writer.nest(NFTA_SET_ELEM_KEY, |key| {
            key.bytes(NFTA_DATA_VALUE, &self.key)
        });
        if !self.value.is_empty() {
            writer = writer.nest(NFTA_SET_ELEM_DATA, |data| {
                data.bytes(NFTA_DATA_VALUE, &self.value)
            });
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

/// A message about some elements of a set.
pub(super) fn elements_message(table: Table, set: &str, elements: &[Element]) -> Writer {
    let message = table.message().text(NFTA_SET_ELEM_LIST_SET, set);
    message.nest(NFTA_SET_ELEM_LIST_ELEMENTS, |mut list| {
        for element in elements {
            list = list.nest(NFTA_LIST_ELEM, |writer| element.write(writer));
        }
        list
    })
}
