//! The names of an attachment's objects. All derive from its network, container and interface name alone.

use std::fmt::{self, Display};

use cleat_cni::{Attachment, Result};
use cleat_ipam::digest;
use cleat_net::rtnl::Link;

use crate::Node;

const ALTNAME: &str = "cleat-";
const CONTAINER_DIGITS: usize = 8;
const DIGITS: usize = 32;

/// 32 hexadecimal digits: 8 from the container, so that its attachments find each other, then 24 from all three.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(String);

impl Tag {
    pub fn of(owner: &Attachment) -> Tag {
        let whole = digest::hex(
            &[&owner.network, "/", &owner.container, "/", &owner.ifname],
            DIGITS - CONTAINER_DIGITS,
        );
        Tag(digest::hex(&[&owner.container], CONTAINER_DIGITS) + &whole)
    }

    pub fn parse(text: &str) -> Option<Tag> {
        (text.len() == DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .then(|| Tag(text.into()))
    }

    /// The owner of a host link of ours.
    pub fn of_link(link: &Link) -> Option<Tag> {
        link.altnames
            .iter()
            .find_map(|name| Tag::parse(name.strip_prefix(ALTNAME)?))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// True for all of one container's attachments, and very rarely for another's.
    pub fn may_share_container(&self, other: &Tag) -> bool {
        self.0[..CONTAINER_DIGITS] == other.0[..CONTAINER_DIGITS]
    }

    /// A place in an order that is the same for every call.
    pub fn rank(&self) -> u64 {
        u64::from_str_radix(&self.0[DIGITS - 16..], 16).unwrap_or(0)
    }

    pub fn link_name(&self) -> String {
        format!("veth{}", &self.0[CONTAINER_DIGITS..CONTAINER_DIGITS + 11])
    }

    /// A second name for the host link, which survives renaming.
    pub fn altname(&self) -> String {
        format!("{ALTNAME}{self}")
    }

    /// A high address: a bridge without one of its own takes its lowest port's.
    pub fn link_mac(&self) -> [u8; 6] {
        let [.., a, b, c, d, e] = self.rank().to_be_bytes();
        [0xfe, a, b, c, d, e]
    }

    /// The host link. An ADD that was killed early leaves one without the second name.
    pub fn link(&self, node: &Node) -> Result<Option<Link>> {
        match node.rtnl()?.link(&self.altname())? {
            None => Ok(node
                .rtnl()?
                .link(&self.link_name())?
                .filter(|link| link.is_veth() && link.mac == self.link_mac())),
            found => Ok(found),
        }
    }
}

impl Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The name that the reference gives the link that shapes a pod's outgoing traffic.
pub fn ifb_name(owner: &Attachment) -> String {
    format!(
        "bwp{}",
        digest::hex(&[&owner.network, &owner.container], 12)
    )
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
            cleat_cni::Mac(tag.link_mac()).to_string(),
            "fe:61:dd:d3:98:f2"
        );
    }
}
