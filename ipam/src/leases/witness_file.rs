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
use crate::witness::{PodNamespace, Witness};

/// The directory of the witness files, inside a store's.
pub const WITNESS_DIRECTORY: &str = ".cleat";

const HOLDER_DIGEST_DIGITS: usize = 24;

// These words are stored on nodes, so they never change.
const FORMAT_VERSION: &str = "1";
const MISSING: &str = "foreign";
const NO_POD: &str = "allocator";
const POD: &str = "pod";
const NO_MACHINE_ID: &str = "-";

/// The text is `1 <ip> <identity>` and then one of `foreign`, `allocator` and
/// `pod <machine> <boot> [<node> <nsid>]`.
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
            namespace: Some(PodNamespace {
                node: node.into(),
                nsid: nsid.parse().ok()?,
            }),
        }),
        _ => None,
    }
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
                    write!(f, " {} {}", namespace.node, namespace.nsid)?;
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
