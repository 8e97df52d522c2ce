//! Getting back the card that a record describes, from its pod or from where the kernel has put it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cleat_cni::{Code, Error, Result};
use cleat_engine::liveness::{self, Suspect};
use cleat_engine::node::Node;
use cleat_engine::record::Record;
use cleat_net::rtnl::AddressedLink;
use cleat_net::{Namespace, Rtnl, namespace, namespace_search};

use super::card::Card;
use super::config::Selector;
use super::restore;

/// The kernel gives a card back some time after its namespace counts as dead. It goes to the
/// machine's first namespace, so a node that is a container waits in vain.
const UNTIL_BACK: Duration = Duration::from_secs(3);

/// The records of the attachments that have, or had, the card that `selector` asks for.
pub fn holders(node: &Node, selector: &Selector) -> Result<Vec<(Record, Card)>> {
    let mut holders = Vec::new();
    for record in Record::all(node)? {
        if let Some(card) = Card::of_record(&record).filter(|card| selector.fits(card)) {
            holders.push((record, card));
        }
    }
    Ok(holders)
}

pub fn give_back(node: &Node, record: &Record, card: &Card) -> Result<()> {
    let mut pod = None;
    if find_in_pod(node, record, card)?.is_some() {
        pod = open_pod(node, record)?;
    }
    if pod.is_none() && card.outlives_its_pod() && liveness::of_record(node, record).is_dead() {
        await_return(node, record, card)?;
    }

    let _lock = node.lock_cards()?;
    if let Some(pod) = &pod
        && let Some(found) = find_in_pod(node, record, card)?
    {
        restore::move_to_node(node, &Rtnl::inside(pod)?, &found, card)?;
    }
    restore::on_node(node, card, &record.owner.ifname)
}

/// The card, if the recorded pod lives and has it.
pub fn find_in_pod(node: &Node, record: &Record, card: &Card) -> Result<Option<AddressedLink>> {
    if record.nsid.is_none() || liveness::of_record(node, record).is_dead() {
        return Ok(None);
    }
    let mut links = node.rtnl()?.addressed_links(record.nsid)?;
    // If this attachment's ADD never got the card, the pod may have it through another.
    for sibling in Record::siblings(node, &record.owner)? {
        let name = &sibling.owner.ifname;
        if sibling.nsid == record.nsid && sibling.device.is_some() && !sibling.unfinished {
            links.retain(|found| found.link.name != **name);
        }
    }
    Ok(card.in_pod(&links, &record.owner.ifname).cloned())
}

/// A link can be moved only from inside its namespace. `None` means that the pod has just died.
fn open_pod(node: &Node, record: &Record) -> Result<Option<Namespace>> {
    if let Some(pod) = open_if_the_pod(node, record, Path::new(&record.netns))? {
        return Ok(Some(pod));
    }
    if let Some(pod) = search(node, record, namespace::visible()?) {
        return Ok(Some(pod));
    }
    if Suspect::await_death_of(node, record)? {
        return Ok(None);
    }
    if let Some(pod) = search(node, record, namespace_search::everywhere()?) {
        return Ok(Some(pod));
    }
    Err(Error::new(
        Code::TRY_AGAIN,
        format!(
            "the card of {} is in a namespace that no path leads to, which an open socket may \
             hold; try again when that has ended",
            record.describe()
        ),
    ))
}

fn search(node: &Node, record: &Record, paths: Vec<PathBuf>) -> Option<Namespace> {
    // A path that we may not open is not the only one to our pod.
    let mut paths = paths.iter();
    paths.find_map(|path| open_if_the_pod(node, record, path).ok()?)
}

fn open_if_the_pod(node: &Node, record: &Record, path: &Path) -> Result<Option<Namespace>> {
    let Some(namespace) = Namespace::open(path)? else {
        return Ok(None);
    };
    let is_the_pod = liveness::is_namespace_of(node, record, &namespace)?;
    Ok(is_the_pod.then_some(namespace))
}

fn await_return(node: &Node, record: &Record, card: &Card) -> Result<()> {
    let rtnl = node.rtnl()?;
    rtnl.wait_until(UNTIL_BACK, || {
        let links = rtnl.addressed_links(None)?;
        let is_restored = links.iter().any(|found| found.link.name == card.name);
        Ok(is_restored || card.unrestored(&links, &record.owner.ifname).is_some())
    })?;
    Ok(())
}
