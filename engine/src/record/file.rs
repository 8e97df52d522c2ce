//! Records as files in the state directory, each named after its tag.
//!
//! Saving appends a line, and the last whole line counts. Appending needs no temporary file, so a
//! kill leaves nothing else behind.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cleat_cni::{Attachment, Cidr, IoContext, Result};
use cleat_ipam::files;
use cleat_net::rtnl::Link;

use super::contents::Record;
use super::last_owner;
use super::tag::Tag;
use crate::node::{Node, is_out_of_space};

/// A file of this many bytes or more is replaced rather than appended to.
const LONG: u64 = 32 << 10;

fn append(path: &Path, line: &str) -> io::Result<()> {
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(0o600);
    let mut file = options.open(path)?;
    if file.metadata()?.len() < LONG {
        return file.write_all(line.as_bytes());
    }
    let replacement = path.with_extension("new");
    options.open(&replacement)?.write_all(line.as_bytes())?;
    fs::rename(&replacement, path)
}

/// Writes over the start of the file, which needs no new space. A teardown only ever makes a
/// record shorter, so it can go on when /run is full.
fn overwrite(path: &Path, json: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).open(path)?;
    let line = format!("{json}\n");
    if file.metadata()?.len() < line.len() as u64 {
        return Err(ErrorKind::StorageFull.into());
    }
    file.write_all(line.as_bytes())?;
    file.set_len(line.len() as u64)
}

impl Record {
    pub fn directory(node: &Node) -> Result<PathBuf> {
        Ok(node.directory()?.join("attachments"))
    }

    pub fn path(node: &Node, tag: &Tag) -> Result<PathBuf> {
        Ok(Record::directory(node)?.join(tag.as_str()))
    }

    /// `None` if the file is missing, or holds no whole line.
    pub fn load(node: &Node, tag: &Tag) -> Result<Option<Record>> {
        let path = Record::path(node, tag)?;
        match fs::read(&path) {
            Ok(contents) => Ok(Record::parse(&contents)),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(None),
                _ => Err(error).on("read", &path),
            },
        }
    }

    /// The record of the pod behind a host link of ours.
    pub fn of_link(node: &Node, link: &Link) -> Result<Option<Record>> {
        match Tag::of_link(link) {
            Some(tag) => Record::load(node, &tag),
            None => Ok(None),
        }
    }

    /// The tags of all the records on the node.
    pub fn tags(node: &Node) -> Result<Vec<Tag>> {
        let names = files::names(&Record::directory(node)?)?;
        Ok(names.iter().filter_map(|name| Tag::parse(name)).collect())
    }

    pub fn all(node: &Node) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for tag in Record::tags(node)? {
            if let Some(record) = Record::load(node, &tag)? {
                records.push(record);
            }
        }
        Ok(records)
    }

    /// The other attachments of the owner's container.
    pub fn siblings(node: &Node, owner: &Attachment) -> Result<Vec<Record>> {
        let own_tag = Tag::of(owner);
        let mut siblings = Vec::new();
        for tag in Record::tags(node)? {
            if tag == own_tag || !tag.may_share_container(&own_tag) {
                continue;
            }
            if let Some(record) = Record::load(node, &tag)?
                && record.owner.container == owner.container
            {
                siblings.push(record);
            }
        }
        Ok(siblings)
    }

    /// The caller holds the attachment's lock.
    pub fn save(&self, node: &Node) -> Result<()> {
        node.note_change();
        let path = Record::path(node, &self.tag())?;
        let json = self.to_line().map_err(io::Error::from).on("write", &path)?;
        // The line break comes first, to end a line that an earlier write cut short.
        let line = format!("\n{json}");

        node.create(&path, |path| match append(path, &line) {
            Err(error) if is_out_of_space(&error) => overwrite(path, &json).map_err(|_| error),
            appended => appended,
        })
    }

    /// Saves the record, or removes it if nothing is left in it.
    pub fn save_or_remove(&self, node: &Node) -> Result<()> {
        node.note_change();
        if self.is_empty() {
            Record::remove(node, &self.tag(), &self.addresses)
        } else {
            self.save(node)
        }
    }

    /// Removes a record, readable or not. `addresses` are those that it is known to list.
    pub fn remove(node: &Node, tag: &Tag, addresses: &[Cidr]) -> Result<()> {
        for address in addresses {
            last_owner::forget(node, tag, address.ip())?;
        }
        let path = Record::path(node, tag)?;
        files::remove(&path.with_extension("new"))?;
        files::remove(&path)
    }
}
