//! Each key of the bridge plugin.

mod addresses;
mod announcements;
mod links;
mod network;
mod routing;
