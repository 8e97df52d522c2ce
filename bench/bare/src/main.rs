//! The least that networks a pod. It checks nothing, takes no lock and keeps no record, so no plugin
//! can be faster. It copies its input to its output, and does what its arguments say:
//!
//! - `bridge|ptp ADDRESS GATEWAY`: a veth into `CNI_NETNS`, a lease file, the address and a route.
//! - The same, followed by `masquerade`: also that rule, and it waits for the link.
//! - `publish|withdraw ADDRESS FIRST LAST`: a range of host ports.
//! - Without any, nothing.

mod links;
mod netlink;
mod rules;

use std::str::FromStr;
use std::{env, io};

fn parse<T: FromStr>(text: &str) -> io::Result<T> {
    text.parse().map_err(|_| io::Error::other(text))
}

fn main() -> io::Result<()> {
    let input = io::read_to_string(io::stdin())?;
    let arguments: Vec<String> = env::args().skip(1).collect();
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match words[..] {
        [] => {}
        [kind, address, gateway] => {
            links::attach(kind, parse(address)?, parse(gateway)?)?;
        }
        [kind, address, gateway, "masquerade"] => {
            rules::masquerade(parse(address)?)?;
            links::attach(kind, parse(address)?, parse(gateway)?)?.await_carrier()?;
        }
        ["publish", address, first, last] => {
            rules::publish(parse(address)?, parse(first)?..=parse(last)?)?;
        }
        ["withdraw", _, first, last] => rules::withdraw(parse(first)?..=parse(last)?)?,
        _ => return Err(io::Error::other("unknown arguments")),
    }
    println!("{input}");
    Ok(())
}
