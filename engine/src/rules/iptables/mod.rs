//! The iptables backend: the reference's chains, written with one `iptables-restore` for each
//! family.

mod additions;
mod assigned;
mod backend;
mod chains;
mod checking;
mod entrance;
mod guard;
mod lines;
mod pod_chains;
mod programs;
mod reading;
mod removing;
mod stale;
mod writing;

pub(super) use assigned::{assign, assigned_parts};
pub(super) use backend::IptablesBackend;
pub use chains::check_chain_name;
pub(super) use chains::{HOST_PORTS, MASQUERADE_MARKED, SET_MARK};
pub(super) use checking::missing;
pub(super) use entrance::restore as restore_entrance;
pub(super) use pod_chains::all as pod_chains;
pub use programs::{Tables, is_installed, program};
pub use reading::Saved;
pub(super) use removing::remove;
pub use removing::{may_have_opening, remove_additions};
pub(super) use writing::{add, restore_nat, write_guard};
pub use writing::{restore, restore_beside_nftables, restore_if_used};
