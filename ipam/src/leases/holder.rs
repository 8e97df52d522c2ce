//! The contents of a lease file, in the reference's format: `<container ID>\r\n<interface name>`.

use cleat_cni::{Attachment, NetworkName, text};

/// The interface that is assumed for a lease that names none.
const DEFAULT_IFNAME: &str = "eth0";

/// Whom a lease file names. Unlike an [`Attachment`]'s, the names are unchecked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holder {
    pub container: String,
    /// Empty in the leases of old versions of the reference, which wrote no interface name.
    pub ifname: String,
}

impl Holder {
    pub fn of(owner: &Attachment) -> Holder {
        Holder {
            container: owner.container.to_string(),
            ifname: owner.ifname.to_string(),
        }
    }

    /// The holder that names only the owner's container.
    pub(super) fn of_container(owner: &Attachment) -> Holder {
        Holder {
            container: owner.container.to_string(),
            ifname: String::new(),
        }
    }

    /// Returns `None` for a file that is empty, or that a power cut has left full of zero bytes.
    pub fn parse(contents: &str) -> Option<Holder> {
        let mut lines = text::lines(contents.trim_matches('\0')).map(|(_number, line)| line);
        let container = lines.next()?;
        let ifname = lines.next().unwrap_or_default();
        Some(Holder {
            container: container.into(),
            ifname: ifname.into(),
        })
    }

    pub(super) fn file_contents(&self) -> String {
        format!("{}\r\n{}", self.container, self.ifname)
    }

    /// The attachment, if the names are valid. A holder with no interface name stands for the
    /// container's `eth0`.
    pub fn attachment(&self, network: &NetworkName) -> Option<Attachment> {
        let ifname = if self.ifname.is_empty() {
            DEFAULT_IFNAME
        } else {
            &self.ifname
        };
        Some(Attachment {
            network: network.clone(),
            container: self.container.parse().ok()?,
            ifname: ifname.parse().ok()?,
        })
    }
}
