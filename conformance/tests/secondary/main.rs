//! The plugins of secondary networks. Those that the machine's kernel may lack are tested in a
//! module named `guest`, which runs on Debian's kernel in QEMU.

mod crash;
mod dhcp;
mod examples;
mod host_device;
mod kinds;
mod lan;
mod macvlan;
mod model;
mod promises;
mod routing;
mod sbr;
mod tap;
mod vrf;
