//! Reads the addresses that tests write as text.

use std::fmt::Display;
use std::net::IpAddr;

/// Parses an address, and drops any prefix length.
#[track_caller]
pub fn ip(text: impl Display) -> IpAddr {
    let text = text.to_string();
    let address = text.split('/').next().unwrap_or_default();
    match address.parse() {
        Ok(address) => address,
        Err(_) => panic!("{text:?} is no address"),
    }
}
