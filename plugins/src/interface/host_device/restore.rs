//! Moving a card back to the node, and making it as it was. The caller holds the cards' lock.
//!
//! The mark goes last, so whatever a kill leaves can be recognised.

use cleat_cni::Result;
use cleat_engine::node::Node;
use cleat_net::rtnl::{AddressedLink, Link, LinkChange};
use cleat_net::{Namespace, Rtnl};

use super::card::{self, Card};

/// The kernel's own name for a card that comes back when its name is taken.
const ANY_NAME: &str = "dev%d";

/// `found` is the card among the links of `pod`.
pub fn move_to_node(node: &Node, pod: &Rtnl, found: &AddressedLink, card: &Card) -> Result<()> {
    node.note_change();
    let link = &found.link;
    let down_and_marked = LinkChange {
        up: Some(false),
        alias: Some(card.name.clone()),
        ..LinkChange::default()
    };
    pod.change_link(link, &down_and_marked)?;
    // udev and network managers act on a link as it arrives, so it should be right by then.
    restore_settings(node, pod, found, card);
    let mut name = card.name.as_str();
    if node.rtnl()?.link(name)?.is_some() {
        name = ANY_NAME;
    } else if pod.link(name)?.is_none() {
        pod.rename_link(link, name)?;
    }
    Ok(pod.move_link(link, &Namespace::own()?, name)?)
}

/// Restores the card if the node has it, and that is still to do. `ifname` was the pod's name for it.
pub fn on_node(node: &Node, card: &Card, ifname: &str) -> Result<()> {
    let links = node.rtnl()?.addressed_links(None)?;
    match card.unrestored(&links, ifname) {
        Some(found) => restore(node, found, card, ifname),
        None => Ok(()),
    }
}

pub fn restore(node: &Node, found: &AddressedLink, card: &Card, ifname: &str) -> Result<()> {
    node.note_change();
    let rtnl = node.rtnl()?;
    let link = &found.link;
    let mut last_change = LinkChange {
        alias: Some(card.alias.clone()),
        ..LinkChange::default()
    };
    if !is_in_use(link, card, ifname) {
        let down = LinkChange {
            up: Some(false),
            ..LinkChange::default()
        };
        rtnl.change_link(link, &down)?;
        restore_settings(node, rtnl, found, card);
        if !restore_name(node, link, card)? {
            return Ok(());
        }
        last_change.up = Some(card.up);
    }
    // A card that will not come up, such as a child of a master that is down, is back all the same.
    node.warn_on_error(rtnl.change_link(link, &last_change).map_err(Into::into));
    Ok(())
}

/// Whether the card never left, or someone has put it to use again. Then only its mark goes.
fn is_in_use(link: &Link, card: &Card, ifname: &str) -> bool {
    link.up && (link.name == card.name || !card::is_left_by_pod(&link.name, ifname))
}

/// Returns false if another link has the name. The card then keeps its mark.
fn restore_name(node: &Node, link: &Link, card: &Card) -> Result<bool> {
    let rtnl = node.rtnl()?;
    match rtnl.link(&card.name)? {
        None => rtnl.rename_link(link, &card.name)?,
        Some(holder) if holder.index == link.index => {}
        Some(_) => {
            node.warn(&format!(
                "the card {} is back as {}, since another link has its name",
                card.name, link.name
            ));
            return Ok(false);
        }
    }
    Ok(true)
}

/// A setting that the driver refuses must not keep the card in its pod.
fn restore_settings(node: &Node, rtnl: &Rtnl, found: &AddressedLink, card: &Card) {
    let mut changes = Vec::new();
    if found.address != card.address.0 {
        changes.push(LinkChange {
            mac: card.address.0.as_slice().try_into().ok(),
            ..LinkChange::default()
        });
    }
    if found.link.mtu != card.mtu {
        changes.push(LinkChange {
            mtu: Some(card.mtu),
            ..LinkChange::default()
        });
    }
    for change in changes {
        node.warn_on_error(rtnl.change_link(&found.link, &change).map_err(Into::into));
    }
}
