//! The parts of an outline.

/// What a rule does with the packets that it matches.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// It counts, logs, marks or the like, and the next rule follows.
    Continue,
    Accept,
    /// It drops or rejects.
    Drop,
    Return,
    Jump(String),
    Goto(String),
    /// It rewrites the destination.
    Dnat,
    /// It hands the packet to a program of the node.
    Redirect,
    /// It rewrites the source to a given address.
    Snat,
    Masquerade,
    /// A program, a map or an unfamiliar target decides.
    Unknown,
}

/// One rule.
#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    pub comment: String,
}

/// A base chain.
#[derive(Clone, Debug)]
pub struct Entrance {
    pub chain: String,
    /// One of the constants of [`Hook`](crate::nft::Hook).
    pub hook: u32,
    pub drops_by_default: bool,
}

impl Action {
    /// The action of one of iptables' target extensions.
    pub(super) fn of_target(name: &str) -> Action {
        match name {
            "REJECT" => Action::Drop,
            "DNAT" | "NETMAP" => Action::Dnat,
            "REDIRECT" | "TPROXY" => Action::Redirect,
            "SNAT" => Action::Snat,
            "MASQUERADE" => Action::Masquerade,
            "AUDIT" | "CHECKSUM" | "CLASSIFY" | "CONNMARK" | "CONNSECMARK" | "CT" | "DSCP"
            | "LOG" | "MARK" | "NFLOG" | "NOTRACK" | "SECMARK" | "SET" | "TCPMSS" | "TOS"
            | "TRACE" => Action::Continue,
            _ => Action::Unknown,
        }
    }
}
