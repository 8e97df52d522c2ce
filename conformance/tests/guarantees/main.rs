//! The promises of docs/guarantees.md. A name that begins with a label, such as `l1_`, holds that
//! row of the page's table.

mod bridges;
mod cleanliness;
mod crash;
mod gc;
mod healing;
mod incidents;
mod install;
mod leases;
mod liveness;
mod locks;
mod model;
mod port_ownership;
mod port_reach;
mod races;
mod reboot;
mod reclaiming;
mod restoring;
mod settings;
mod status;

mod overlaps;
mod parallel;
mod scene;
mod sender;
mod tracer;
