//! The names of tables and chains. All but one of the chains' names are the reference's.

use cleat_cni::{Attachment, Error, Result, text};
use cleat_ipam::digest;

pub const HOST_PORTS: &str = "CNI-HOSTPORT-DNAT";
pub const SET_MARK: &str = "CNI-HOSTPORT-SETMARK";
pub const MASQUERADE_MARKED: &str = "CNI-HOSTPORT-MASQ";
pub const FORWARD: &str = "CNI-FORWARD";
pub const ISOLATION_1: &str = "CNI-ISOLATION-STAGE-1";
pub const ISOLATION_2: &str = "CNI-ISOLATION-STAGE-2";
/// In the mangle table. The reference has no such chain.
pub const INVALID: &str = "CNI-CLEAT-INVALID";

/// iptables' limit on the name of a chain.
const LONGEST_NAME: usize = 28;

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    Nat,
    Filter,
    Mangle,
}

impl Table {
    pub const ALL: [Table; 3] = [Table::Nat, Table::Filter, Table::Mangle];
    /// A pod works without its rules in the mangle table. Those of the reference and of an earlier
    /// release have none there.
    pub const ESSENTIAL: [Table; 2] = [Table::Nat, Table::Filter];

    pub fn name(self) -> &'static str {
        match self {
            Table::Nat => "nat",
            Table::Filter => "filter",
            Table::Mangle => "mangle",
        }
    }
}

pub fn masquerade_chain(owner: &Attachment) -> String {
    own_chain("CNI-", owner)
}

pub fn ports_chain(owner: &Attachment) -> String {
    own_chain("CNI-DN-", owner)
}

/// Whether the name is that of a pod's own chain.
pub fn is_a_pods(chain: &str) -> bool {
    let digits = chain.strip_prefix("CNI-DN-").or(chain.strip_prefix("CNI-"));
    let is_digest = |digits: &str| digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    chain.len() == LONGEST_NAME && digits.is_some_and(is_digest)
}

/// The name leaves out the interface, so a container's interfaces on one network share the chain.
fn own_chain(prefix: &str, owner: &Attachment) -> String {
    let length = LONGEST_NAME - prefix.len();
    let digits = digest::hex(&[&owner.network, &owner.container], length);
    format!("{prefix}{digits}")
}

/// Refuses a chain name, given at the config's `key`, that iptables would not take as one.
pub fn check_chain_name(key: &str, name: &str) -> Result<()> {
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c));
    if !is_plain || name.len() > LONGEST_NAME || name.starts_with('-') {
        let problem = format!(
            "{} is no chain name; use up to {LONGEST_NAME} letters, digits, '_' and '-'",
            text::quoted(name)
        );
        return Err(Error::config(key, problem));
    }
    Ok(())
}
