//! The seam between the engine and an interface plugin.
//!
//! A plugin says how its device is made, finished, compared, repaired and removed. The engine does the
//! rest in the same way for all: locks, the record, IPAM, claims, rules, undoing, reclaiming and GC.

use std::net::IpAddr;

use cleat_cni::{Attachment, Call, Outcome, Result};
use cleat_ipam::HostLocal;
use cleat_net::rtnl::Link;

use crate::claims::Segment;
use crate::difference::Difference;
use crate::node::{Node, Pod};
use crate::record::{Device, Record};

/// One device, as its plugin understands it.
///
/// For ADD and CHECK, the plugin makes the driver from its config. For a teardown there may be no
/// config, so the engine gets the driver for the record's [`Device`] from the table of plugins.
/// The items marked `Self: Sized` serve ADD, and are not available on such a `dyn Driver`.
pub trait Driver {
    /// What [`Driver::make`] hands on to [`Driver::finish`].
    type Made
    where
        Self: Sized;

    /// What the record says of the device. It is saved before the device is made.
    fn device(&self) -> Device;

    /// For a device that exists already: finds it, and returns what the record is to say in place
    /// of [`Driver::device`]. This may reclaim it from a dead pod, and changes nothing else.
    fn choose(&self, _add: &Add, _reclaim: Reclaim) -> Result<Device>
    where
        Self: Sized,
    {
        Ok(self.device())
    }

    /// Makes the device, with the pod's interface down and without addresses.
    fn make(&self, add: &Add) -> Result<NewDevice<Self::Made>>
    where
        Self: Sized;

    /// Whether something on the device's LAN has an address that the lease store would give out.
    /// A device with a host link need not look: the engine claims its addresses there.
    fn is_taken(&self, _add: &Add, _made: &Self::Made, _ip: IpAddr) -> Result<bool>
    where
        Self: Sized,
    {
        Ok(false)
    }

    /// Adds to the IPAM's answer what the plugin's own keys call for, before that is recorded.
    fn amend(&self, _outcome: &mut Outcome) {}

    /// Makes the device carry the outcome's addresses, and lists its interfaces in the outcome.
    fn finish(&self, add: &Add, made: Self::Made, outcome: &mut Outcome) -> Result<()>
    where
        Self: Sized;

    /// Says where the device differs from what ADD made.
    fn differences(&self, expected: &Expected) -> Result<Vec<Difference>>;

    /// Puts back what the device has lost. `damage` has the differences that a repair can cure. By now
    /// the pod has its addresses again, but not yet its routes.
    fn repair(&self, _expected: &Expected, _damage: &[Difference]) -> Result<()> {
        Ok(())
    }

    /// Removes the device, or gives it back to the node. It may be half made, or gone already.
    fn remove(&self, removal: &Removal) -> Result<()>;
}

/// An ADD in progress. The attachment is locked, and its record is saved.
pub struct Add<'a> {
    pub node: &'a Node,
    pub call: &'a Call,
    pub pod: &'a Pod,
    pub record: &'a Record,
    /// Whether the config names an IPAM. If it does, the outcome has an address.
    pub has_ipam: bool,
    /// The IPAM's ranges, if the engine allocates from them itself.
    pub ranges: Option<&'a HostLocal>,
}

/// Tears down another attachment if its pod is dead, or is seen to die.
pub type Reclaim<'a> = &'a dyn Fn(&Record) -> Result<()>;

pub struct NewDevice<Made> {
    /// `None` for a device that has no link on the node.
    pub host_end: Option<HostEnd>,
    pub made: Made,
}

/// The node's end of a device. The engine claims the pod's addresses on it.
pub struct HostEnd {
    pub link: Link,
    pub segment: Segment,
}

/// What an attachment should be like.
pub struct Expected<'a> {
    pub node: &'a Node,
    pub pod: &'a Pod,
    /// The pod's interface, as it is now.
    pub interface: &'a Link,
    /// The node's end of that interface, if it is a veth to the node.
    pub host_link: Option<&'a Link>,
    /// The result of the ADD.
    pub result: &'a Outcome,
    /// `None` for a pod of the reference's.
    pub record: Option<&'a Record>,
}

/// A device's part in a teardown. The attachment is locked, and its rules are gone.
pub struct Removal<'a> {
    pub node: &'a Node,
    pub owner: &'a Attachment,
    pub record: Option<&'a Record>,
    /// Present if the runtime asks for the removal, and no record names a host link of ours. The
    /// reference may have made the device, under a name that we cannot derive.
    pub clues: Option<Clues<'a>>,
}

/// What is known about a pod that the reference attached.
pub struct Clues<'a> {
    /// The DEL, with its namespace and its `prevResult`. GC has neither.
    pub del: Option<&'a Call>,
    /// The pod's leases, if the config names a lease store.
    pub leased: Option<&'a [IpAddr]>,
    /// Those of the leased addresses that no other network has leased too.
    pub leased_only_here: &'a [IpAddr],
}
