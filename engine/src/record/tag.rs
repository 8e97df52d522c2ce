//! The tag of an attachment, and the host link and the lock that are named after it.

use std::fmt::{self, Display};

use cleat_cni::{Attachment, Result};
use cleat_ipam::digest;
use cleat_net::rtnl::Link;

use crate::node::{Access, Lock, Node};

const ALTNAME_PREFIX: &str = "cleat-";
const POD_ALTNAME_PREFIX: &str = "cleat-pod-";
const DIGITS: usize = 32;
const CONTAINER_DIGITS: usize = 8;
/// With `veth` before them, these fill the 15 bytes of a link's name.
const LINK_NAME_DIGITS: usize = 11;
const LINK_MAC_START: u8 = 0xfe;
const RANK_DIGITS: usize = 16;

/// 32 hexadecimal digits. The first 8 are a digest of the container ID, so that a container's
/// attachments can find each other. The rest are a digest of all three names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(String);

impl Tag {
    pub fn of(owner: &Attachment) -> Tag {
        let names: [&str; 5] = [&owner.network, "/", &owner.container, "/", &owner.ifname];
        let of_container = digest::hex(&[&owner.container], CONTAINER_DIGITS);
        let of_all_names = digest::hex(&names, DIGITS - CONTAINER_DIGITS);
        Tag(of_container + &of_all_names)
    }

    pub fn parse(text: &str) -> Option<Tag> {
        if text.len() == DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            Some(Tag(text.into()))
        } else {
            None
        }
    }

    /// The tag that a host link of ours carries. Any other link has none.
    pub fn of_link(link: &Link) -> Option<Tag> {
        let mut names = link.altnames.iter();
        names.find_map(|name| Tag::parse(name.strip_prefix(ALTNAME_PREFIX)?))
    }

    /// Whether this is a host link of ours that has no tag yet, because its ADD has only just made it
    /// or was killed then. Its pod has no address, and the pod's end is down.
    pub fn is_awaited_by(link: &Link) -> bool {
        let digits = link.name.strip_prefix("veth").unwrap_or_default();
        let has_our_name =
            digits.len() == LINK_NAME_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        link.is_veth() && has_our_name && link.mac[0] == LINK_MAC_START && !link.running
    }

    /// The tag that a link of ours carries inside a pod, if it has no end on the node.
    pub fn of_pod_link(link: &Link) -> Option<Tag> {
        let mut names = link.altnames.iter();
        names.find_map(|name| Tag::parse(name.strip_prefix(POD_ALTNAME_PREFIX)?))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// True for all of one container's attachments, and very rarely for another's.
    pub fn may_share_container(&self, other: &Tag) -> bool {
        self.0[..CONTAINER_DIGITS] == other.0[..CONTAINER_DIGITS]
    }

    /// The tag's place in an order that is the same for every call.
    pub fn rank(&self) -> u64 {
        u64::from_str_radix(&self.0[DIGITS - RANK_DIGITS..], 16).unwrap_or(0)
    }

    /// The name of the host link.
    pub fn link_name(&self) -> String {
        format!("veth{}", &self.0[CONTAINER_DIGITS..][..LINK_NAME_DIGITS])
    }

    /// An alternative name of the host link, which stays if someone renames the link.
    pub fn altname(&self) -> String {
        format!("{ALTNAME_PREFIX}{self}")
    }

    /// The alternative name of a link that has no end on the node. The pod may itself be a node,
    /// which must not take the link for a host link of its own.
    pub fn pod_altname(&self) -> String {
        format!("{POD_ALTNAME_PREFIX}{self}")
    }

    /// The name under which such a link is made, where it cannot have its own at once.
    pub fn temporary_name(&self) -> String {
        format!("new{}", &self.0[CONTAINER_DIGITS..][..LINK_NAME_DIGITS])
    }

    /// The MAC of the host link. It is a high one, because a bridge that has no MAC of its own
    /// takes the lowest of its ports'.
    pub fn link_mac(&self) -> [u8; 6] {
        let [.., a, b, c, d, e] = self.rank().to_be_bytes();
        [LINK_MAC_START, a, b, c, d, e]
    }

    /// Finds the host link.
    pub fn host_link(&self, node: &Node) -> Result<Option<Link>> {
        let rtnl = node.rtnl()?;
        if let Some(link) = rtnl.link(&self.altname())? {
            return Ok(Some(link));
        }
        // An ADD that was killed early leaves a link without the alternative name.
        let link = rtnl.link(&self.link_name())?;
        Ok(link.filter(|link| link.is_veth() && link.mac == self.link_mac()))
    }

    /// Waits until no other call works on the attachment.
    pub fn lock(&self, node: &Node) -> Result<Lock> {
        node.lock(self.as_str(), Access::Exclusive)
    }

    /// `None` means that another call works on the attachment.
    pub fn try_lock(&self, node: &Node) -> Result<Option<Lock>> {
        node.try_lock(self.as_str())
    }
}

impl Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Running pods carry these names across an upgrade.
    #[test]
    fn derived_names_never_change() {
        let tag = Tag::of(&Attachment {
            network: "n".parse().unwrap(),
            container: "c".parse().unwrap(),
            ifname: "eth0".parse().unwrap(),
        });
        assert_eq!(tag.altname(), "cleat-acc28db2241c6061bca33861ddd398f2");
        assert_eq!(tag.link_name(), "veth241c6061bca");
        assert_eq!(
            tag.pod_altname(),
            "cleat-pod-acc28db2241c6061bca33861ddd398f2"
        );
        assert_eq!(tag.temporary_name(), "new241c6061bca");
        let mac = cleat_cni::Mac(tag.link_mac());
        assert_eq!(mac.to_string(), "fe:61:dd:d3:98:f2");
    }
}
