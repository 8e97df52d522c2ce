//! The promises of docs/guarantees.md.

// The tests.
mod bridges;
mod cleanliness;
mod crash;
mod gateways;
mod gc;
mod healing;
mod incidents;
mod install;
mod leases;
mod liveness;
mod locks;
mod model;
mod overlaps;
mod port_ownership;
mod port_reach;
mod port_settings;
mod races;
mod reboot;
mod reclaiming;
mod restoring;
mod settings;
mod status;

// What the tests are built from.
mod sender;
