//! The measurements. Each makes its own nodes, and adds the values of one run to the report.

pub mod burst;
pub mod chain;
pub mod commands;
pub mod floor;
pub mod growth;
pub mod iptables;
pub mod leases;
pub mod macvlan;
pub mod ports;
pub mod serve;
pub mod size;
pub mod traffic;
