//! The keys that the reference lacks, and the nodes on which it fails.

mod advertisements;
mod allow_host_ports;
mod forgotten_flows;
mod group_frames;
mod input;
mod masquerade_exclusions;
mod other_filters;
mod point_to_point;
mod read_only_sysctls;
mod site;
mod source_ranges;
mod uplink_mtu;
