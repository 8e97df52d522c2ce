//! What is written down about a pod so that its death can later be proved.

use std::fs;
use std::path::Path;

use cleat_cni::{IoContext, Result};
use serde::{Deserialize, Serialize};

use crate::digest;

/// One run of one machine, as digests: a machine-id is not to be shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boot {
    pub machine: Option<String>,
    pub id: String,
}

impl Boot {
    pub fn current() -> Result<Boot> {
        let short = |text: &str| digest::hex(&["cleat ", text.trim()], 12);
        let path = Path::new("/proc/sys/kernel/random/boot_id");
        let machine = fs::read_to_string("/etc/machine-id")
            .ok()
            .filter(|id| !matches!(id.trim(), "" | "uninitialized"));
        Ok(Boot {
            machine: machine.as_deref().map(short),
            id: short(&fs::read_to_string(path).on("read", path)?),
        })
    }
}

/// Where to look for a pod in the kernel. Its host link, if it has one of ours, is named after its owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    /// The node's namespace: an nsid means something only there.
    pub node: String,
    pub nsid: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Witness {
    pub boot: Boot,
    /// Absent when another plugin made the interface. Then only a reboot proves death.
    pub trace: Option<Trace>,
}

/// Who a lease was given to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Another implementation wrote it.
    Foreign,
    /// A caller without a pod, which uses host-local as a plain allocator. Only DEL and GC end its lease.
    Allocator,
    Pod(Witness),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Alive,
    /// Provably. The text gives the proof.
    Dead(&'static str),
    /// The text says why nothing can be proved.
    Unknown(&'static str),
}

impl Life {
    pub const UNASKED: Life = Life::Unknown("the kernel could not be asked");

    pub fn is_dead(self) -> bool {
        matches!(self, Life::Dead(_))
    }
}

impl Witness {
    /// Judges from the node namespace `node` in the boot `now`. `present` says whether the pod's nsid or its
    /// link still exists, and is `None` if it could not look.
    pub fn judge(&self, now: &Boot, node: &str, present: impl FnOnce(i32) -> Option<bool>) -> Life {
        if self.boot.id != now.id {
            return match (&self.boot.machine, &now.machine) {
                (Some(then), Some(now)) if then != now => {
                    Life::Unknown("it was written on another machine")
                }
                _ => Life::Dead("the node has rebooted since"),
            };
        }
        match &self.trace {
            None => {
                Life::Unknown("another plugin made its interface, so only a reboot proves it dead")
            }
            Some(trace) if trace.node != node => {
                Life::Unknown("it belongs to another node namespace")
            }
            Some(trace) => match present(trace.nsid) {
                Some(true) => Life::Alive,
                Some(false) => Life::Dead("its namespace and its link are gone"),
                None => Life::UNASKED,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_proof_means_dead() {
        let boot = |machine: Option<&str>, id: &str| Boot {
            machine: machine.map(Into::into),
            id: id.into(),
        };
        let witness = Witness {
            boot: boot(Some("m"), "1"),
            trace: Some(Trace {
                node: "n".into(),
                nsid: 7,
            }),
        };
        for (now, node, present, dead) in [
            (boot(Some("m"), "2"), "n", None, true),
            (boot(None, "2"), "n", None, true),
            (boot(Some("other"), "2"), "n", Some(false), false),
            (boot(Some("m"), "1"), "n", Some(false), true),
            (boot(Some("m"), "1"), "n", Some(true), false),
            (boot(Some("m"), "1"), "n", None, false),
            (boot(Some("m"), "1"), "other", Some(false), false),
        ] {
            assert_eq!(
                witness.judge(&now, node, |_| present).is_dead(),
                dead,
                "{now:?} {node} {present:?}"
            );
        }
    }
}
