//! Finding the card for an ADD, or saying who has it.

use std::time::Duration;

use cleat_cni::{Error, Result};
use cleat_engine::node::Node;
use cleat_engine::record::Tag;

use super::card::Card;
use super::config::Selector;
use super::{recorded, restore, unrecorded};

/// How long a card is waited for that no record accounts for. Its pod may have just been removed.
const UNTIL_BACK: Duration = Duration::from_secs(1);

/// Dead pods that had the card have been reclaimed.
pub fn choose(node: &Node, selector: &Selector, ifname: &str) -> Result<Card> {
    if let Some(card) = find_on_node(node, selector, ifname)? {
        return Ok(card);
    }
    refuse_if_a_pod_has_it(node, selector)?;

    let rtnl = node.rtnl()?;
    let present = rtnl.links()?.len();
    let mut found = find_on_node(node, selector, ifname)?;
    if found.is_none() {
        rtnl.wait_until(UNTIL_BACK, || Ok(rtnl.links()?.len() > present))?;
        found = find_on_node(node, selector, ifname)?;
    }
    found.ok_or_else(|| missing(selector))
}

fn find_on_node(node: &Node, selector: &Selector, ifname: &str) -> Result<Option<Card>> {
    let _lock = node.lock_cards()?;
    // A killed call may have left the card marked, while its pod lives.
    for (holder, card) in recorded::holders(node, selector)? {
        restore::on_node(node, &card, &holder.owner.ifname)?;
    }
    unrecorded::restore_if_left_by_dead_pod(node, selector, ifname)?;
    let links = node.rtnl()?.addressed_links(None)?;
    let Some(found) = selector.choose(&links) else {
        return Ok(None);
    };
    if Tag::of_link(&found.link).is_some() || Tag::is_awaited_by(&found.link) {
        let problem = format!("{} leads to a pod; name another link", found.link.name);
        return Err(Error::config(selector.key, problem));
    }
    Ok(Some(Card::on_the_node(found)))
}

/// The card is not on the node.
pub fn refuse_if_a_pod_has_it(node: &Node, selector: &Selector) -> Result<()> {
    match holder(node, selector)? {
        Some(holder) => Err(Error::conflict(format!(
            "the {selector} is held by {holder}; stop that, or give this pod another card"
        ))),
        None => Ok(()),
    }
}

/// Describes the live pod that has the card.
pub fn holder(node: &Node, selector: &Selector) -> Result<Option<String>> {
    for (record, card) in recorded::holders(node, selector)? {
        if recorded::find_in_pod(node, &record, &card)?.is_some() {
            return Ok(Some(record.describe()));
        }
    }
    let held = unrecorded::in_mounted_pods(|found| selector.fits(&Card::by_its_mark(found)))?;
    Ok(held.first().map(|held| {
        let name = &held.found.link.name;
        format!("a pod of which there is no record, as its {name}")
    }))
}

pub fn missing(selector: &Selector) -> Error {
    let problem = format!(
        "the node has no {selector}; name one that `ip link` lists, or get it back from the \
         namespace that has it"
    );
    Error::config(selector.key, problem)
}
