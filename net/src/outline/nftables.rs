//! Reading an outline from nftables.

use std::io;

use super::step::{Action, Entrance, Step};
use crate::attr::Reader;
use crate::nfnetlink;
use crate::nft::uapi::*;
use crate::nft::{Nft, Table, TableFamily, user_data};

/// The base chains of a family, each with the name of its table.
pub fn entrances(nft: &Nft, family: TableFamily) -> io::Result<Vec<(String, Entrance)>> {
    let query = nfnetlink::message(family.number());
    nft.dump(NFT_MSG_GETCHAIN, &query, |payload| {
        let attributes = nfnetlink::attributes(payload);
        let hook = attributes.get(NFTA_CHAIN_HOOK)?;
        let entrance = Entrance {
            chain: attributes.get(NFTA_CHAIN_NAME)?.text(),
            hook: number(hook, NFTA_HOOK_HOOKNUM)?,
            drops_by_default: number(attributes, NFTA_CHAIN_POLICY)?.cast_signed() == NF_DROP,
        };
        Some((attributes.get(NFTA_CHAIN_TABLE)?.text(), entrance))
    })
}

pub fn steps(nft: &Nft, table: Table, chain: &str) -> io::Result<Vec<Step>> {
    let query = table.message().text(NFTA_RULE_CHAIN, chain);
    nft.dump(NFT_MSG_GETRULE, &query, |payload| Some(parse_step(payload)))
}

fn parse_step(payload: &[u8]) -> Step {
    let attributes = nfnetlink::attributes(payload);
    let mut step = Step {
        action: Action::Continue,
        comment: user_data::read_comment(attributes.get(NFTA_RULE_USERDATA)),
    };
    let expressions = attributes.get(NFTA_RULE_EXPRESSIONS).unwrap_or_default();
    for (_, expression) in expressions.iter() {
        let name = text(expression, NFTA_EXPR_NAME);
        let data = expression.get(NFTA_EXPR_DATA).unwrap_or_default();
        // iptables keeps a comment as a match.
        if name == "match" && text(data, NFTA_MATCH_NAME) == "comment" {
            step.comment = text(data, NFTA_MATCH_INFO);
        }
        if step.action == Action::Continue {
            step.action = action_of(&name, data);
        }
    }
    step
}

fn action_of(expression: &str, data: Reader) -> Action {
    match expression {
        "immediate" => verdict_of(data).unwrap_or(Action::Continue),
        "target" => Action::of_target(&text(data, NFTA_TARGET_NAME)),
        "reject" => Action::Drop,
        "nat" if number(data, NFTA_NAT_TYPE) == Some(NFT_NAT_DNAT) => Action::Dnat,
        "nat" => Action::Snat,
        "masq" => Action::Masquerade,
        "redir" | "tproxy" => Action::Redirect,
        "lookup" if number(data, NFTA_LOOKUP_DREG) == Some(NFT_REG_VERDICT) => Action::Unknown,
        "queue" | "synproxy" => Action::Unknown,
        _ => Action::Continue,
    }
}

/// `None` means that the expression loads a value, and is no verdict.
fn verdict_of(immediate: Reader) -> Option<Action> {
    let verdict = immediate.get(NFTA_IMMEDIATE_DATA)?.get(NFTA_DATA_VERDICT)?;
    let chain = text(verdict, NFTA_VERDICT_CHAIN);
    Some(match number(verdict, NFTA_VERDICT_CODE)?.cast_signed() {
        NF_ACCEPT => Action::Accept,
        NF_DROP => Action::Drop,
        NFT_CONTINUE => Action::Continue,
        NFT_JUMP => Action::Jump(chain),
        NFT_GOTO => Action::Goto(chain),
        NFT_RETURN => Action::Return,
        _ => Action::Unknown,
    })
}

fn number(attributes: Reader, kind: u16) -> Option<u32> {
    attributes.get(kind)?.array().map(u32::from_be_bytes)
}

fn text(attributes: Reader, kind: u16) -> String {
    attributes.get(kind).unwrap_or_default().text()
}
