//! The dhcp plugin and its keeper, against dnsmasq and against a server that follows a script.

mod crash;
mod daemon;
mod guest;
mod keeping;
mod lan;
mod scripted;
mod verbs;
