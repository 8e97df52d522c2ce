//! The operations of which sequences are made.

/// The bridge's list moves among this many pairs of subnets.
pub const SUBNET_CHOICES: usize = 3;

/// Whose plugins start a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Maker {
    Cleat,
    /// Another vendor's interface, on a network of its own, with Cleat's host-local and portmap.
    Vendor,
    /// The reference's plugins, on Cleat's bridge and store. Cleat gets the DEL.
    Reference,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BootId {
    Real,
    Other,
}

/// How a call is made, and how it ends.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub boot_id: BootId,
    /// The step in place of which the call is killed.
    pub kill_at: Option<usize>,
}

/// What a GC says is valid.
#[derive(Clone, Copy, Debug)]
pub enum Listed {
    AllPods,
    Null,
}

#[derive(Debug)]
pub struct NewPod {
    pub slot: usize,
    pub id: String,
    pub port: u16,
    /// Whether it publishes the port for UDP too. Each of its calls then walks the kernel's flow table.
    pub has_udp: bool,
    pub maker: Maker,
}

#[derive(Debug)]
pub enum Operation {
    Add(NewPod, Caller),
    Del {
        slot: usize,
        caller: Caller,
    },
    /// The namespace goes. The DEL is lost, or comes in a later round.
    Vanish {
        slot: usize,
        del_is_lost: bool,
    },
    /// The DEL of a pod that has vanished, by its place among those that await one.
    LateDel {
        index: usize,
        boot_id: BootId,
    },
    Gc(Listed, Caller),
    /// Later rounds use another of the [`SUBNET_CHOICES`].
    ChangeSubnet {
        to: usize,
    },
    Flush,
    SaveRules,
    /// Flushes the ruleset, and loads the one that was last saved.
    ReloadRules,
    LoseRecords,
    LoseStore,
    DeleteBridge,
}
