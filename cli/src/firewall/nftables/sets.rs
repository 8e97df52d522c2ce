//! The sets and maps of one table.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use cleat_net::nft::Nft;
use cleat_net::nft_listing::{self, Member, TableName};

pub(super) struct Sets {
    nft: Rc<Nft>,
    table: TableName,
    key_lengths: HashMap<String, usize>,
    /// Every pod's packets bring many of the same questions.
    answers: RefCell<HashMap<Question, Option<Member>>>,
}

/// The name of a set, and a key.
type Question = (String, Vec<u8>);

impl Sets {
    pub fn of(nft: Rc<Nft>, table: &TableName) -> io::Result<Sets> {
        Ok(Sets {
            key_lengths: nft_listing::key_lengths(&nft, table)?,
            nft,
            table: table.clone(),
            answers: RefCell::default(),
        })
    }

    pub fn key_length(&self, set: &str) -> Option<usize> {
        self.key_lengths.get(set).copied()
    }

    pub fn find(&self, set: &str, key: Vec<u8>) -> io::Result<Option<Member>> {
        let question = (set.to_owned(), key);
        if let Some(answer) = self.answers.borrow().get(&question) {
            return Ok(answer.clone());
        }
        let answer = nft_listing::find_member(&self.nft, &self.table, set, &question.1)?;
        self.answers.borrow_mut().insert(question, answer.clone());
        Ok(answer)
    }
}
