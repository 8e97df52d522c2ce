//! Reading rules back from the kernel.

use super::uapi::{
    NFTA_CMP_DATA, NFTA_DATA_VALUE, NFTA_EXPR_DATA, NFTA_EXPR_NAME, NFTA_IMMEDIATE_DATA,
    NFTA_RULE_CHAIN, NFTA_RULE_EXPRESSIONS, NFTA_RULE_HANDLE, NFTA_RULE_USERDATA,
};
use super::user_data;
use crate::attr::Reader;
use crate::nfnetlink;

/// A rule as the kernel lists it.
#[derive(Clone, Debug)]
pub struct ListedRule {
    pub chain: String,
    pub handle: u64,
    pub comment: String,
    /// The constants that it compares with or loads, in order.
    pub constants: Vec<Vec<u8>>,
}

impl ListedRule {
    pub(crate) fn parse(payload: &[u8]) -> Option<ListedRule> {
        let attributes = nfnetlink::attributes(payload);
        let expressions = attributes.get(NFTA_RULE_EXPRESSIONS).unwrap_or_default();
        let constants = expressions
            .iter()
            .filter_map(|(_, expression)| constant_of(expression))
            .collect();
        Some(ListedRule {
            chain: attributes.get(NFTA_RULE_CHAIN)?.text(),
            handle: attributes.get(NFTA_RULE_HANDLE)?.be64()?,
            comment: user_data::read_comment(attributes.get(NFTA_RULE_USERDATA)),
            constants,
        })
    }
}

fn constant_of(expression: Reader) -> Option<Vec<u8>> {
    let kind = match expression.get(NFTA_EXPR_NAME)?.text().as_str() {
        "cmp" => NFTA_CMP_DATA,
        "immediate" => NFTA_IMMEDIATE_DATA,
        _ => return None,
    };
    let data = expression.get(NFTA_EXPR_DATA)?.get(kind)?;
    Some(data.get(NFTA_DATA_VALUE)?.0.to_vec())
}
