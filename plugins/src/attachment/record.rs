//! What the plugins have made for an attachment, written before it is made.
//!
//! The file holds one line of JSON for each state, and the last whole line counts. Appending needs no
//! temporary file, so a kill leaves nothing else behind.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use cleat_cni::{Attachment, Call, Cidr, IoContext, Mac, Result};
use cleat_ipam::Origin;
use cleat_ipam::store::{self, Lease};
use serde::{Deserialize, Serialize};

use super::Tag;
use crate::Node;
use crate::rules::{Backend, Firewall, Ports};

const FORMAT: u32 = 1;
/// A file that is longer than this is replaced rather than appended to.
const LONG: u64 = 32 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub(super) format: u32,
    pub owner: Attachment,
    pub pod: Option<String>,
    pub netns: String,
    /// The witness. `None` if `CNI_NETNS` was no pod's namespace; then only DEL and GC end the attachment.
    pub nsid: Option<i32>,
    /// The index of the host link, if another plugin made it.
    pub foreign_link: Option<u32>,
    /// Seconds since 1970.
    pub created: u64,
    pub addresses: Vec<Cidr>,
    /// Present if the link is ours.
    pub wire: Option<Wire>,
    pub masquerade: Option<Backend>,
    /// The only source address that the pod's frames may have.
    pub spoof_guard: Option<Mac>,
    pub ports: Option<Ports>,
    pub firewall: Option<Firewall>,
    pub shaped: bool,
    /// Rules are gone but their flows may not be.
    pub stale_flows: bool,
    /// Files that end with the attachment.
    pub files: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wire {
    pub bridge: Option<String>,
    /// The link that holds the gateways: the bridge, or its link into a VLAN.
    pub gateway_link: Option<String>,
    pub gateways: Vec<IpAddr>,
    /// The lease store, if the IPAM is host-local.
    pub store: Option<PathBuf>,
}

impl Record {
    pub fn new(call: &Call, nsid: Option<i32>) -> Result<Record> {
        Ok(Record {
            format: FORMAT,
            owner: call.attachment()?,
            pod: call.env.args.pod(),
            netns: call
                .env
                .netns
                .clone()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            nsid,
            foreign_link: None,
            created: SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .map_or(0, |time| time.as_secs()),
            addresses: Vec::new(),
            wire: None,
            masquerade: None,
            spoof_guard: None,
            ports: None,
            firewall: None,
            shaped: false,
            stale_flows: false,
            files: Vec::new(),
        })
    }

    pub fn tag(&self) -> Tag {
        Tag::of(&self.owner)
    }

    /// As error messages name the owner.
    pub fn describe(&self) -> String {
        let container = format!("container {:.12}", self.owner.container);
        self.pod.as_ref().map_or(container.clone(), |pod| {
            format!("pod {} ({container})", cleat_cni::text::printable(pod))
        })
    }

    pub fn has_rules(&self) -> bool {
        self.masquerade.is_some()
            || self.spoof_guard.is_some()
            || self.ports.is_some()
            || self.firewall.is_some()
    }

    /// Whether nothing is left to tear down.
    pub fn is_spent(&self) -> bool {
        !self.has_rules()
            && self.wire.is_none()
            && !self.shaped
            && !self.stale_flows
            && self.files.is_empty()
    }

    pub fn parse(contents: &[u8]) -> Option<Record> {
        let states = contents
            .rsplit(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice::<Record>(line).ok());
        states.into_iter().find(|record| record.format == FORMAT)
    }

    pub(super) fn path(node: &Node, tag: &Tag) -> Result<PathBuf> {
        Ok(node.directory()?.join("attachments").join(tag.as_str()))
    }

    pub fn load(node: &Node, tag: &Tag) -> Result<Option<Record>> {
        let path = Record::path(node, tag)?;
        match fs::read(&path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            contents => Ok(Record::parse(&contents.on("read", &path)?)),
        }
    }

    pub fn tags(node: &Node) -> Result<Vec<Tag>> {
        Ok(store::names(&node.directory()?.join("attachments"))?
            .iter()
            .filter_map(|name| Tag::parse(name))
            .collect())
    }

    pub fn all(node: &Node) -> Result<Vec<Record>> {
        Record::tags(node)?
            .iter()
            .filter_map(|tag| Record::load(node, tag).transpose())
            .collect()
    }

    /// The other attachments of the owner's container.
    pub fn siblings(node: &Node, owner: &Attachment) -> Result<Vec<Record>> {
        let own = Tag::of(owner);
        let likely = Record::tags(node)?
            .into_iter()
            .filter(|tag| *tag != own && tag.may_share_container(&own));
        let records: Vec<Record> = likely
            .filter_map(|tag| Record::load(node, &tag).transpose())
            .collect::<Result<_>>()?;
        Ok(records
            .into_iter()
            .filter(|record| record.owner.container == owner.container)
            .collect())
    }

    /// The caller holds the attachment's lock.
    pub fn save(&self, node: &Node) -> Result<()> {
        node.changed();
        let path = Record::path(node, &self.tag())?;
        let line = format!(
            "\n{}",
            serde_json::to_string(self)
                .map_err(std::io::Error::from)
                .on("write", &path)?
        );
        let open = |path: &_| {
            OpenOptions::new()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(path)
        };
        let mut file = node.create(&path, open)?;
        if file.metadata().on("read", &path)?.len() < LONG {
            return file.write_all(line.as_bytes()).on("write", &path);
        }
        let fresh = path.with_extension("new");
        open(&fresh)
            .and_then(|mut file| file.write_all(line.as_bytes()))
            .and_then(|()| fs::rename(&fresh, &path))
            .on("write", &path)
    }

    /// Removes a record, readable or not.
    pub fn remove(node: &Node, tag: &Tag, addresses: &[Cidr]) -> Result<()> {
        for address in addresses {
            if Record::ruling(node, address.ip())?.as_ref() == Some(tag) {
                store::remove(&pointer(node, address.ip())?)?;
            }
        }
        let path = Record::path(node, tag)?;
        store::remove(&path.with_extension("new")).and(store::remove(&path))
    }

    /// Those of `addresses` that have not gone to another attachment since `tag` had them.
    pub fn still_with(
        node: &Node,
        tag: Option<&Tag>,
        addresses: impl IntoIterator<Item = IpAddr>,
    ) -> Vec<IpAddr> {
        let is_kept = |ip: &IpAddr| {
            Record::ruling(node, *ip).is_ok_and(|ruling| ruling.is_none() || ruling.as_ref() == tag)
        };
        addresses.into_iter().filter(is_kept).collect()
    }

    /// Whether the reference has leased one of its addresses to another container, after the store was lost.
    pub(super) fn has_lost_address(&self) -> bool {
        let Some(store) = self.wire.as_ref().and_then(|wire| wire.store.as_ref()) else {
            return false;
        };
        let mut leases = self
            .ips()
            .into_iter()
            .filter_map(|ip| Lease::read(store, ip).ok()?);
        leases.any(|lease| {
            lease.origin == Origin::Foreign
                && lease
                    .holder
                    .is_some_and(|it| it.container != *self.owner.container)
        })
    }

    pub fn ips(&self) -> Vec<IpAddr> {
        self.addresses.iter().map(|address| address.ip()).collect()
    }

    /// The attachment that was last given an address.
    pub(super) fn ruling(node: &Node, ip: IpAddr) -> Result<Option<Tag>> {
        Ok(fs::read_link(pointer(node, ip)?)
            .ok()
            .and_then(|tag| Tag::parse(tag.to_str()?)))
    }

    /// Makes this the attachment that [`Record::ruling`] returns for its addresses.
    pub fn point_addresses_here(&self, node: &Node) -> Result<()> {
        let tag = self.tag();
        for ip in self.addresses.iter().map(|address| address.ip()) {
            match Record::ruling(node, ip)? {
                Some(ruling) if ruling == tag => continue,
                Some(_) => store::remove(&pointer(node, ip)?)?,
                None => {}
            }
            node.create(&pointer(node, ip)?, |path| symlink(tag.as_str(), path))?;
        }
        Ok(())
    }
}

fn pointer(node: &Node, ip: IpAddr) -> Result<PathBuf> {
    Ok(node.directory()?.join("addresses").join(ip.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("record-format-1.json");

    #[test]
    fn format_1_opens_whole() {
        let record = Record::parse(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), FORMAT_1.trim_end());
    }

    #[test]
    fn a_line_cut_short_leaves_the_state_before_it() {
        let cut = format!("{FORMAT_1}\n{}", &FORMAT_1.replace("web-1", "web-2")[..200]);
        assert_eq!(
            Record::parse(cut.as_bytes()).unwrap().pod.unwrap(),
            "default/web-1"
        );
    }
}
