//! Cleat in the reference's place: the lists that distributions ship, their runtimes' habits, the
//! chained plugins, the node's own tools, and the way in and out under running pods.

mod backend_choice;
mod bandwidth;
mod bridge_netfilter;
mod conditions;
mod firewall;
mod firewalld;
mod fixtures;
mod flannel;
mod habits;
mod iptables;
mod iptables_backend;
mod odd_tables;
mod ptp;
mod reference;
mod rollback;
mod shipped;
mod static_ipam;
mod step;
mod swap;
mod tuning;
mod unprivileged;
mod verbs;
