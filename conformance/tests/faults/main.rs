//! Nodes on which something has gone wrong or is unusual. No live pod is harmed, nothing keeps
//! failing, and what works with the reference works.

mod backends;
mod boot_ids;
mod bursts;
mod circles;
mod command_output;
mod empty_gc;
mod flavours;
mod full_run;
mod full_status;
mod in_flight;
mod kernel_trial;
mod lan_router;
mod later_plugins;
mod list_directories;
mod local_routes;
mod loopback_guard;
mod lost_bridge;
mod lost_state;
mod moved_stores;
mod other_builds;
mod other_vendors;
mod own_namespace;
mod plugin_files;
mod private_ports;
mod queues;
mod refused_repairs;
mod released;
mod reloaded_rules;
mod results;
mod rewritten_leases;
mod rootless;
mod second_add;
mod stale_stores;
mod strict_firewalls;
mod tuned_mtu;
