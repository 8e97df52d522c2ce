//! The note beside each lease: its witness, filed under its holder so that DEL reads no other lease.
//!
//! A note is a symbolic link, `.cleat/<holder digest>.<n>`, whose target is the text. One system call makes it
//! whole, the file system's journal keeps it through a power cut, and tmpfs has it, unlike an extended attribute.

use std::fmt::{self, Display};
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::Holder;
use crate::{Boot, Origin, Trace, Witness, digest};

pub const DIRECTORY: &str = ".cleat";
const FORMAT: &str = "1";

#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub ip: IpAddr,
    /// Of the very lease file that the note describes: the reference's DEL leaves notes behind.
    pub identity: String,
    pub origin: Origin,
}

impl Note {
    pub fn parse(text: &str) -> Option<Note> {
        let words: Vec<&str> = text.split(' ').collect();
        let [FORMAT, ip, identity, origin @ ..] = words.as_slice() else {
            return None;
        };
        let origin = match origin {
            ["foreign"] => Origin::Foreign,
            ["allocator"] => Origin::Allocator,
            ["pod", machine, boot, trace @ ..] => {
                let trace = match trace {
                    [] => None,
                    [node, nsid] => Some(Trace {
                        node: (*node).into(),
                        nsid: nsid.parse().ok()?,
                    }),
                    _ => return None,
                };
                let machine = (*machine != "-").then(|| (*machine).into());
                Origin::Pod(Witness {
                    boot: Boot {
                        machine,
                        id: (*boot).into(),
                    },
                    trace,
                })
            }
            _ => return None,
        };
        Some(Note {
            ip: ip.parse().ok()?,
            identity: (*identity).into(),
            origin,
        })
    }
}

impl Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT} {} {} ", self.ip, self.identity)?;
        match &self.origin {
            Origin::Foreign => f.write_str("foreign"),
            Origin::Allocator => f.write_str("allocator"),
            Origin::Pod(Witness { boot, trace }) => {
                write!(
                    f,
                    "pod {} {}",
                    boot.machine.as_deref().unwrap_or("-"),
                    boot.id
                )?;
                trace
                    .iter()
                    .try_for_each(|trace| write!(f, " {} {}", trace.node, trace.nsid))
            }
        }
    }
}

/// A holder's notes are numbered from 0 without gaps.
pub fn path(directory: &Path, holder: &Holder, slot: usize) -> PathBuf {
    directory.join(DIRECTORY).join(format!(
        "{}.{slot}",
        digest::hex(&[&holder.container, "/", &holder.ifname], 24)
    ))
}

/// A holder's notes by slot; `None` for one that cannot be understood.
pub fn read_all(directory: &Path, holder: &Holder) -> Vec<Option<Note>> {
    let texts = (0..).map_while(|slot| fs::read_link(path(directory, holder, slot)).ok());
    texts.map(|text| Note::parse(text.to_str()?)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read_and_written_unchanged() {
        for origin in [
            "foreign",
            "allocator",
            "pod - b00",
            "pod aa b00 c4097 123456",
        ] {
            let text = format!("1 10.0.0.2 2a.6b.7 {origin}");
            assert_eq!(Note::parse(&text).unwrap().to_string(), text);
        }
        assert_eq!(Note::parse("2 10.0.0.2 2a.6b.7 foreign"), None);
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
