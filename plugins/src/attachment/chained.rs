//! What the chained plugins share. Each keeps its own witness, since it may run behind another vendor's plugin.

use cleat_cni::{Attachment, Call, Cidr, Result};

use super::teardown::{Reason, Teardown};
use super::{Record, Tag, life, reclaim};
use crate::Node;
use crate::node::Lock;
use crate::pod::Pod;
use crate::rules::Parts;

/// Locks the attachment, and returns its record or a new one for a pod with `addresses`.
pub fn begin(node: &Node, call: &Call, addresses: &[Cidr]) -> Result<(Lock, Record)> {
    let tag = Tag::of(&call.attachment()?);
    let lock = node.lock_attachment(&tag)?;
    let earlier = Record::load(node, &tag)?;
    if let Some(record) = earlier.as_ref().filter(|record| record.wire.is_some()) {
        let mut record = record.clone();
        // A plugin between ours may have added some.
        record.addresses.extend(
            addresses
                .iter()
                .filter(|address| !earlier.iter().any(|it| it.addresses.contains(address))),
        );
        return Ok((lock, record));
    }
    let pod = Pod::if_present(call)?.filter(|pod| !pod.namespace.is_own().unwrap_or(true));
    let nsid = pod
        .as_ref()
        .map(|pod| life::witness(node, &pod.namespace))
        .transpose()?;
    let foreign_link = pod
        .map(|pod| pod.host_link(node))
        .transpose()?
        .flatten()
        .map(|link| link.index);
    node.in_passing(reclaim::sweep(node, &tag));
    match earlier {
        Some(record)
            if (record.nsid, record.foreign_link) == (nsid, foreign_link)
                && record.addresses == addresses =>
        {
            return Ok((lock, record));
        }
        // The same names in a new namespace, or with new addresses: the old rules lead nowhere.
        Some(record) => {
            Teardown::new(node, &record.owner, Reason::Asked).part(Parts::ALL)?;
            Record::remove(node, &tag, &record.addresses)?;
        }
        None => {}
    }
    let mut record = Record::new(call, nsid)?;
    (record.foreign_link, record.addresses) = (foreign_link, addresses.into());
    reclaim::predecessors(node, &record)?;
    Ok((lock, record))
}

/// DEL: removes one plugin's rules.
pub fn del(node: &Node, call: &Call, parts: Parts) -> Result<()> {
    let owner = call.attachment()?;
    let _lock = node.lock_attachment(&Tag::of(&owner))?;
    Teardown {
        call: Some(call),
        ..Teardown::new(node, &owner, Reason::Asked)
    }
    .part(parts)
}

/// GC: an attachment that the runtime does not list goes whole.
pub fn gc(node: &Node, call: &Call) -> Result<()> {
    reclaim::unlisted(node, call, &[], |owner: &Attachment| {
        Teardown::new(node, owner, Reason::Asked).all()
    })
}

/// Undoes a plugin's rules if making them failed.
pub fn undo_on_error<T>(
    node: &Node,
    owner: &Attachment,
    parts: Parts,
    result: Result<T>,
) -> Result<T> {
    if result.is_err() {
        node.in_passing(Teardown::new(node, owner, Reason::Undo).part(parts));
    }
    result
}
