//! The names and comments by which the reference finds its rules.

use cleat_cni::Attachment;
use cleat_ipam::digest;
use cleat_net::Family;
use cleat_net::nft::{Table, TableFamily};

use crate::record::{Parts, Record};
use crate::rules::iptables;

pub const MASQUERADE_TABLE: Table = Table {
    family: TableFamily::Inet,
    name: "cni_plugins_masquerade",
};
/// It has a rule for each masqueraded address.
pub const MASQUERADE_CHAIN: &str = "masq_checks";

pub const SPOOF_TABLE: Table = Table {
    family: TableFamily::Bridge,
    name: "nat",
};
/// It has a jump for each bridge port whose source MAC is checked.
pub const SPOOF_CHAIN: &str = "PREROUTING";

/// The length of each of the two digests in a masquerade rule's comment.
const DIGITS: usize = 16;

pub fn ports_table(family: Family) -> Table<'static> {
    Table {
        family: TableFamily::Ip(family),
        name: "cni_hostport",
    }
}

/// How the comments of an attachment's masquerade rules begin.
pub fn masquerade_comment(owner: &Attachment) -> String {
    let network = digest::hex(&[&owner.network], DIGITS);
    let interface = digest::hex(&[&owner.ifname, ":", &owner.container], DIGITS);
    format!("{network}-{interface}")
}

/// The names in the check of one attachment's source MAC.
pub struct SpoofNames {
    pub comment: String,
    /// [`SPOOF_CHAIN`] jumps to this chain.
    pub port_chain: String,
    /// The port's chain jumps to this one, which compares the MAC.
    pub mac_chain: String,
}

impl SpoofNames {
    pub fn of(owner: &Attachment) -> SpoofNames {
        let id = format!("{}-{}", owner.container, owner.ifname);
        SpoofNames {
            comment: format!("macspoofchk-{id}"),
            port_chain: format!("cni-br-iface-{id}"),
            mac_chain: format!("cni-br-iface-{id}-mac"),
        }
    }
}

/// A copy of the record without the things that the reference names as we do: iptables chains,
/// the sources of firewalld zones, and files.
pub fn without_shared_names(record: &Record) -> Record {
    let in_iptables = iptables::assigned_parts(record);
    let mut record = record.with_only(in_iptables.others().without(Parts::FIREWALL));
    record.files.clear();
    record
}
