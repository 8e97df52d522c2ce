//! The file that holds a lease's witness. It is filed under the lease's holder, so that DEL finds
//! a holder's leases without reading any other.
//!
//! A witness file is a symbolic link, `.cleat/<holder digest>.<slot>`, whose target is the text.
//! One system call makes a link whole, and the file system's journal keeps it through a power cut.
//! It also works on tmpfs, which an extended attribute does not.

use std::fmt::{self, Display};
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::holder::Holder;
use crate::boot::Boot;
use crate::digest;
use crate::witness::{Details, PodNamespace, Witness};

/// The directory of the witness files, inside a store's.
pub const WITNESS_DIRECTORY: &str = ".cleat";

const HOLDER_DIGEST_DIGITS: usize = 24;

// These words are stored on nodes, so they never change.
const FORMAT_VERSION: &str = "1";
const MISSING: &str = "foreign";
const NO_POD: &str = "allocator";
const POD: &str = "pod";
const NO_MACHINE_ID: &str = "-";
const DETAILS_VERSION: &str = "2";
const HOST_LINK: &str = "link";
const POD_NAME: &str = "name";
const WITHOUT: &str = "-";

/// The text is `1 <ip> <identity>` and then one of `foreign`, `allocator` and
/// `pod <machine> <boot> [<node> <nsid>]`.
///
/// In format 2, the word `<node>` is `2/<node>/<its inode>/<stamp>/<link or ->/<name or ->`. A
/// release that knows only format 1 takes that for another node, whose leases it leaves alone. A
/// text that it could not parse would count as no witness, and the pod might be taken for dead.
#[derive(Clone, Debug, PartialEq)]
pub struct WitnessFile {
    pub ip: IpAddr,
    /// Identifies the very lease file that is described. The reference's DEL leaves witness files
    /// behind, and they say nothing about a later lease of the same address.
    pub identity: String,
    pub witness: Witness,
}

impl WitnessFile {
    pub fn parse(text: &str) -> Option<WitnessFile> {
        let words: Vec<&str> = text.split(' ').collect();
        let [FORMAT_VERSION, ip, identity, witness @ ..] = words.as_slice() else {
            return None;
        };
        Some(WitnessFile {
            ip: ip.parse().ok()?,
            identity: identity.to_string(),
            witness: parse_witness(witness)?,
        })
    }
}

fn parse_witness(words: &[&str]) -> Option<Witness> {
    match *words {
        [MISSING] => Some(Witness::Missing),
        [NO_POD] => Some(Witness::NoPod),
        [POD, machine, boot_id] => Some(Witness::Pod {
            boot: parse_boot(machine, boot_id),
            namespace: None,
        }),
        [POD, machine, boot_id, node, nsid] => Some(Witness::Pod {
            boot: parse_boot(machine, boot_id),
            namespace: Some(parse_namespace(node, nsid.parse().ok()?)),
        }),
        _ => None,
    }
}

/// A word of a later format is kept whole, and so names no node that we know.
fn parse_namespace(word: &str, nsid: i32) -> PodNamespace {
    let parts: Vec<&str> = word.split('/').collect();
    if let [DETAILS_VERSION, node, node_inode, stamp, link, name] = parts[..]
        && let (Ok(node_inode), Ok(stamp)) = (node_inode.parse(), stamp.parse())
    {
        return PodNamespace {
            node: node.into(),
            nsid,
            details: Some(Details {
                stamp,
                node_inode,
                has_host_link: link == HOST_LINK,
                has_pod_name: name == POD_NAME,
            }),
        };
    }
    PodNamespace {
        node: word.into(),
        nsid,
        details: None,
    }
}

fn node_word(namespace: &PodNamespace) -> String {
    let node = &namespace.node;
    let Some(details) = namespace.details else {
        return node.clone();
    };
    let Details {
        stamp, node_inode, ..
    } = details;
    let link = if details.has_host_link {
        HOST_LINK
    } else {
        WITHOUT
    };
    let name = if details.has_pod_name {
        POD_NAME
    } else {
        WITHOUT
    };
    format!("{DETAILS_VERSION}/{node}/{node_inode}/{stamp}/{link}/{name}")
}

fn parse_boot(machine: &str, boot_id: &str) -> Boot {
    let machine = match machine {
        NO_MACHINE_ID => None,
        digest => Some(digest.into()),
    };
    Boot {
        machine,
        id: boot_id.into(),
    }
}

impl Display for WitnessFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT_VERSION} {} {} ", self.ip, self.identity)?;
        match &self.witness {
            Witness::Missing => f.write_str(MISSING),
            Witness::NoPod => f.write_str(NO_POD),
            Witness::Pod { boot, namespace } => {
                let machine = boot.machine.as_deref().unwrap_or(NO_MACHINE_ID);
                write!(f, "{POD} {machine} {}", boot.id)?;
                if let Some(namespace) = namespace {
                    write!(f, " {} {}", node_word(namespace), namespace.nsid)?;
                }
                Ok(())
            }
        }
    }
}

/// A holder has one slot for each of its leases. Slots are numbered from 0 without gaps.
pub(crate) fn path(directory: &Path, holder: &Holder, slot: usize) -> PathBuf {
    let holder_digest = digest::hex(
        &[&holder.container, "/", &holder.ifname],
        HOLDER_DIGEST_DIGITS,
    );
    directory
        .join(WITNESS_DIRECTORY)
        .join(format!("{holder_digest}.{slot}"))
}

/// A holder's witness files by slot, with `None` for one that cannot be understood.
pub(crate) fn read_slots(directory: &Path, holder: &Holder) -> Vec<Option<WitnessFile>> {
    let mut slots = Vec::new();
    while let Ok(target) = fs::read_link(path(directory, holder, slots.len())) {
        slots.push(target.to_str().and_then(WitnessFile::parse));
    }
    slots
}

/// Those of a holder's witness files that can be understood.
pub(super) fn read_all(directory: &Path, holder: &Holder) -> Vec<WitnessFile> {
    let slots = read_slots(directory, holder);
    slots.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_2_and_later_ones_are_read_and_written_unchanged() {
        let namespace_in = |word: &str| {
            let text = format!("1 10.0.0.2 2a.6b.7 pod aa b00 {word} 5");
            let file = WitnessFile::parse(&text).unwrap();
            assert_eq!(file.to_string(), text);
            let Witness::Pod { namespace, .. } = file.witness else {
                panic!("{text} is no pod's");
            };
            namespace.unwrap()
        };
        let namespace = namespace_in("2/c4097/4026532000/16777300/-/name");
        assert_eq!(namespace.node, "c4097");
        assert_eq!(namespace.stamp(), Some(16777300));
        assert!(!namespace.has_host_link());
        assert!(namespace_in("2/c4097/4026532000/16777300/link/-").has_host_link());
        assert_eq!(namespace_in("3/c4097/more").node, "3/c4097/more");
    }

    #[test]
    fn format_1_is_read_and_written_unchanged() {
        for witness in [
            "foreign",
            "allocator",
            "pod - b00",
            "pod aa b00 c4097 123456",
        ] {
            let text = format!("1 10.0.0.2 2a.6b.7 {witness}");
            assert_eq!(WitnessFile::parse(&text).unwrap().to_string(), text);
        }
        assert_eq!(WitnessFile::parse("2 10.0.0.2 2a.6b.7 foreign"), None);
        let holder = Holder {
            container: "a".into(),
            ifname: "eth0".into(),
        };
        assert_eq!(
            path(Path::new("n"), &holder, 1),
            Path::new("n/.cleat/fd4e499868e54766dc5618a2.1")
        );
    }
}
