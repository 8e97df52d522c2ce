//! Old public names, kept for outside users. Nothing in Cleat uses them.
#![allow(deprecated)]

use std::net::IpAddr;

use cleat_cni::{Attachment, IpConfig, Result};
use serde::{Deserialize, Serialize};

use crate::allocate::{Blocked, allocate};
use crate::boot::Boot;
use crate::config::HostLocal;
use crate::life::Life;
use crate::witness::{self, PodNamespace};

#[doc(hidden)]
#[deprecated(note = "use witness::PodNamespace")]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    pub node: String,
    pub nsid: i32,
}

impl From<PodNamespace> for Trace {
    fn from(namespace: PodNamespace) -> Trace {
        Trace {
            node: namespace.node,
            nsid: namespace.nsid,
        }
    }
}

impl From<Trace> for PodNamespace {
    fn from(trace: Trace) -> PodNamespace {
        PodNamespace {
            node: trace.node,
            nsid: trace.nsid,
            details: None,
        }
    }
}

#[doc(hidden)]
#[deprecated(note = "use witness::Witness::Pod")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Witness {
    pub boot: Boot,
    pub trace: Option<Trace>,
}

impl Witness {
    /// Judges from the node namespace `node` in the boot `now`. `present` says whether the pod's
    /// nsid or its link still exists, and is `None` if it could not look.
    pub fn judge(&self, now: &Boot, node: &str, present: impl FnOnce(i32) -> Option<bool>) -> Life {
        if self.boot.id != now.id {
            if let Some(writer) = &self.boot.machine
                && let Some(this_machine) = &now.machine
                && writer != this_machine
            {
                return Life::Unknown("it was written on another machine");
            }
            return Life::Dead("the node has rebooted since");
        }
        let Some(trace) = &self.trace else {
            return Life::Unknown(
                "another plugin made its interface, so only a reboot proves it dead",
            );
        };
        if trace.node != node {
            return Life::Unknown("it belongs to another node namespace");
        }
        match present(trace.nsid) {
            Some(true) => Life::Alive,
            Some(false) => Life::Dead("its namespace and its link are gone"),
            None => Life::UNASKED,
        }
    }
}

#[doc(hidden)]
#[deprecated(note = "use witness::Witness")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Foreign,
    Allocator,
    Pod(Witness),
}

impl From<witness::Witness> for Origin {
    fn from(witness: witness::Witness) -> Origin {
        match witness {
            witness::Witness::Missing => Origin::Foreign,
            witness::Witness::NoPod => Origin::Allocator,
            witness::Witness::Pod { boot, namespace } => Origin::Pod(Witness {
                boot,
                trace: namespace.map(Trace::from),
            }),
        }
    }
}

impl From<Origin> for witness::Witness {
    fn from(origin: Origin) -> witness::Witness {
        match origin {
            Origin::Foreign => witness::Witness::Missing,
            Origin::Allocator => witness::Witness::NoPod,
            Origin::Pod(pod) => witness::Witness::Pod {
                boot: pod.boot,
                namespace: pod.trace.map(PodNamespace::from),
            },
        }
    }
}

#[doc(hidden)]
#[deprecated(note = "use allocate")]
pub fn reserve(
    store: &mut store::Store,
    config: &HostLocal,
    owner: &Attachment,
    origin: &Origin,
    in_use: impl FnMut(IpAddr) -> Result<bool>,
) -> Result<Result<Vec<IpConfig>, Blocked>> {
    allocate(&mut store.0, config, owner, &origin.clone().into(), in_use)
}

#[doc(hidden)]
#[deprecated(note = "use the modules leases and files")]
pub mod store {
    use std::net::IpAddr;
    use std::path::{Path, PathBuf};
    use std::time::SystemTime;

    use cleat_cni::{Attachment, Result};

    use super::Origin;
    use crate::boot::Boot;
    use crate::leases;

    pub use crate::files::{names, remove};
    pub use crate::leases::{Holder, last_reserved_addresses};

    #[deprecated(note = "use leases::Lease")]
    #[derive(Clone, Debug, PartialEq)]
    pub struct Lease {
        pub ip: IpAddr,
        pub path: PathBuf,
        pub holder: Option<Holder>,
        pub origin: Origin,
        pub written: SystemTime,
        identity: String,
    }

    impl Lease {
        pub fn read(directory: &Path, ip: IpAddr) -> Result<Option<Lease>> {
            let lease = leases::Lease::read(directory, ip)?;
            Ok(lease.map(Lease::from))
        }

        pub fn list(directory: &Path) -> Result<Vec<Lease>> {
            leases::Lease::list(directory).map(to_old)
        }
    }

    impl From<leases::Lease> for Lease {
        fn from(lease: leases::Lease) -> Lease {
            Lease {
                ip: lease.ip,
                path: lease.path,
                holder: lease.holder,
                origin: lease.witness.into(),
                written: lease.written,
                identity: lease.identity,
            }
        }
    }

    impl From<Lease> for leases::Lease {
        fn from(lease: Lease) -> leases::Lease {
            leases::Lease {
                ip: lease.ip,
                path: lease.path,
                holder: lease.holder,
                witness: lease.origin.into(),
                written: lease.written,
                identity: lease.identity,
            }
        }
    }

    fn to_old(leases: Vec<leases::Lease>) -> Vec<Lease> {
        leases.into_iter().map(Lease::from).collect()
    }

    fn to_new(leases: &[Lease]) -> Vec<leases::Lease> {
        leases.iter().cloned().map(leases::Lease::from).collect()
    }

    #[deprecated(note = "use leases::Store")]
    pub struct Store(pub(super) leases::Store);

    impl Store {
        pub fn create(directory: &Path, boot: &Boot) -> Result<Store> {
            leases::Store::create(directory, boot).map(Store)
        }

        pub fn open(directory: &Path, boot: &Boot) -> Result<Option<Store>> {
            let store = leases::Store::open(directory, boot)?;
            Ok(store.map(Store))
        }

        pub fn is_indexed(&self) -> bool {
            self.0.is_indexed()
        }

        pub fn reindex(&mut self) -> Result<Vec<Lease>> {
            self.0.reindex().map(to_old)
        }

        pub fn owned_by(&self, owner: &Attachment) -> Result<Vec<Lease>> {
            self.0.owned_by(owner).map(to_old)
        }

        pub fn is_leased(&self, ip: IpAddr) -> Result<bool> {
            self.0.is_leased(ip)
        }

        pub fn last_reserved(&self, set: usize) -> Option<IpAddr> {
            self.0.last_reserved(set)
        }

        pub fn lease(&mut self, ips: &[IpAddr], owner: &Attachment, origin: &Origin) -> Result<()> {
            self.0.lease(ips, owner, &origin.clone().into())
        }

        pub fn release(&mut self, leases: &[Lease]) -> Result<()> {
            self.0.release(&to_new(leases))
        }

        pub fn release_of(&mut self, owner: &Attachment, leases: &[Lease]) -> Result<()> {
            self.0.release_of(owner, &to_new(leases))
        }

        pub fn remove_notes(&mut self) -> Result<()> {
            self.0.remove_witnesses()
        }
    }

    #[deprecated(note = "use leases::WitnessFile and leases::WITNESS_DIRECTORY")]
    pub mod note {
        use std::fmt::{self, Display};
        use std::net::IpAddr;
        use std::path::{Path, PathBuf};

        use crate::compat::Origin;
        use crate::leases::{Holder, WITNESS_DIRECTORY, WitnessFile, witness_file};

        pub const DIRECTORY: &str = WITNESS_DIRECTORY;

        #[derive(Clone, Debug, PartialEq)]
        pub struct Note {
            pub ip: IpAddr,
            pub identity: String,
            pub origin: Origin,
        }

        impl Note {
            pub fn parse(text: &str) -> Option<Note> {
                WitnessFile::parse(text).map(to_note)
            }
        }

        impl Display for Note {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let file = WitnessFile {
                    ip: self.ip,
                    identity: self.identity.clone(),
                    witness: self.origin.clone().into(),
                };
                file.fmt(f)
            }
        }

        pub fn path(directory: &Path, holder: &Holder, slot: usize) -> PathBuf {
            witness_file::path(directory, holder, slot)
        }

        pub fn read_all(directory: &Path, holder: &Holder) -> Vec<Option<Note>> {
            let slots = witness_file::read_slots(directory, holder);
            slots.into_iter().map(|slot| slot.map(to_note)).collect()
        }

        fn to_note(file: WitnessFile) -> Note {
            Note {
                ip: file.ip,
                identity: file.identity,
                origin: file.witness.into(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::leases;

    fn boot(machine: Option<&str>, id: &str) -> Boot {
        Boot {
            machine: machine.map(Into::into),
            id: id.into(),
        }
    }

    fn pod() -> Witness {
        Witness {
            boot: boot(Some("m"), "1"),
            trace: Some(Trace {
                node: "n".into(),
                nsid: 7,
            }),
        }
    }

    #[test]
    fn only_proof_means_dead() {
        for (now, node, present, dead) in [
            (boot(Some("m"), "2"), "n", None, true),
            (boot(None, "2"), "n", None, true),
            (boot(Some("other"), "2"), "n", Some(false), false),
            (boot(Some("m"), "1"), "n", Some(false), true),
            (boot(Some("m"), "1"), "n", Some(true), false),
            (boot(Some("m"), "1"), "n", None, false),
            (boot(Some("m"), "1"), "other", Some(false), false),
        ] {
            let life = pod().judge(&now, node, |_| present);
            assert_eq!(life.is_dead(), dead, "{now:?} {node} {present:?}");
        }
    }

    #[test]
    fn a_lease_loses_nothing_in_its_old_form() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = store::Store::create(directory.path(), &pod().boot).unwrap();
        store.reindex().unwrap();
        let owner = Attachment {
            network: "n".parse().unwrap(),
            container: "c".parse().unwrap(),
            ifname: "eth0".parse().unwrap(),
        };
        let ip = IpAddr::from([10, 0, 0, 2]);
        for origin in [Origin::Foreign, Origin::Allocator, Origin::Pod(pod())] {
            store.lease(&[ip], &owner, &origin).unwrap();
            let new = leases::Lease::read(directory.path(), ip).unwrap().unwrap();
            let old = store::Lease::from(new.clone());
            assert_eq!(old.origin, origin);
            assert_eq!(leases::Lease::from(old.clone()), new);
            store.release(&[old]).unwrap();
            assert!(!store.is_leased(ip).unwrap());
        }
    }
}
