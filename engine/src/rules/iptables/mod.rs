//! The iptables backend: the reference's chains, written with one `iptables-restore` for each
//! family.

mod assigned;
mod backend;
mod chains;
mod checking;
mod guard;
mod lines;
mod programs;
mod removing;
mod writing;

pub(super) use assigned::{assign, assigned_parts};
pub(super) use backend::IptablesBackend;
pub use chains::check_chain_name;
pub(super) use chains::{HOST_PORTS, MASQUERADE_MARKED, SET_MARK};
pub(super) use checking::missing;
pub use programs::{is_installed, program};
pub(super) use removing::remove;
pub use removing::remove_additions;
pub(super) use writing::add;
pub use writing::{restore, restore_if_used};
