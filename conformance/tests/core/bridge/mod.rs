//! Each key of the bridge plugin.

mod addresses;
mod links;
mod network;
mod routing;
