//! Asking a set or a map about one key. The kernel answers as it would for a packet, ranges
//! included, so no set is ever listed.

use std::collections::HashMap;
use std::io;

use super::chains::TableName;
use super::expression::Verdict;
use super::parse::{self, number};
use super::uapi::*;
use crate::attr::Writer;
use crate::nfnetlink;
use crate::nft::{Nft, user_data};

#[derive(Clone, Debug, Default)]
pub struct Member {
    /// What a map of values has for the key.
    pub value: Vec<u8>,
    /// What a map of verdicts has for it.
    pub verdict: Option<Verdict>,
    pub comment: String,
}

/// The length of the keys of each set of the table, by the set's name.
pub fn key_lengths(nft: &Nft, table: &TableName) -> io::Result<HashMap<String, usize>> {
    let sets = nft.dump(NFT_MSG_GETSET, &table.message(), |payload| {
        let attributes = nfnetlink::attributes(payload);
        let length = number(attributes, NFTA_SET_KEY_LEN)?.try_into().ok()?;
        Some((attributes.get(NFTA_SET_NAME)?.text(), length))
    })?;
    Ok(sets.into_iter().collect())
}

pub fn find_member(
    nft: &Nft,
    table: &TableName,
    set: &str,
    key: &[u8],
) -> io::Result<Option<Member>> {
    let by_key = Writer::default().nest(NFTA_SET_ELEM_KEY, |data| data.bytes(NFTA_DATA_VALUE, key));
    if let Some(member) = ask(nft, table, set, &by_key)? {
        return Ok(Some(member));
    }
    // The element `*` stands for every key that has none of its own.
    let catch_all = Writer::default().be32(NFTA_SET_ELEM_FLAGS, NFT_SET_ELEM_CATCHALL);
    ask(nft, table, set, &catch_all)
}

fn ask(nft: &Nft, table: &TableName, set: &str, element: &Writer) -> io::Result<Option<Member>> {
    let query = table
        .message()
        .text(NFTA_SET_ELEM_LIST_SET, set)
        .nest(NFTA_SET_ELEM_LIST_ELEMENTS, |list| {
            list.nested(NFTA_LIST_ELEM, element)
        });
    nft.get(NFT_MSG_GETSETELEM, &query, |payload| {
        let list = nfnetlink::attributes(payload).get(NFTA_SET_ELEM_LIST_ELEMENTS)?;
        let found = list.get(NFTA_LIST_ELEM)?;
        Some(Member {
            value: parse::value(found, NFTA_SET_ELEM_DATA).unwrap_or_default(),
            verdict: parse::verdict(found, NFTA_SET_ELEM_DATA),
            comment: user_data::read_comment(found.get(NFTA_SET_ELEM_USERDATA)),
        })
    })
}
