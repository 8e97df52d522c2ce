//! Settings under /proc/sys/net, which follow the calling thread's network namespace.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};

use crate::error::Doing;
use crate::family::Family;

/// Reads a setting. Here and below, `name` is a path under /proc/sys/net.
pub fn read(name: &str) -> io::Result<String> {
    let text = fs::read_to_string(format!("/proc/sys/net/{name}"))
        .doing(format_args!("read the sysctl net/{name}"))?;
    Ok(text.trim_end().into())
}

pub fn write(name: &str, value: &str) -> io::Result<()> {
    let action = format_args!("set the sysctl net/{name} to {value:?}");
    let path = format!("/proc/sys/net/{name}");
    let mut file = OpenOptions::new().write(true).open(path).doing(action)?;
    file.write_all(value.as_bytes()).doing(action)
}

/// Writes only if the value differs: some writes reset other settings, and /proc/sys may be read-only.
pub fn ensure(name: &str, value: &str) -> io::Result<()> {
    if read(name).is_ok_and(|now| now == value) {
        Ok(())
    } else {
        write(name, value)
    }
}

/// Writes even a value that is in effect, since some writes also reach other settings. Where
/// /proc/sys is read-only, such a value is no error.
pub fn write_where_possible(name: &str, value: &str) -> io::Result<()> {
    match write(name, value) {
        Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => ensure(name, value),
        written => written,
    }
}

/// The name of one interface's setting.
pub fn of_link(family: Family, link: &str, setting: &str) -> String {
    format!("{}/conf/{link}/{setting}", family.pick("ipv4", "ipv6"))
}

/// The name of the switch that makes the node a router.
pub fn forwarding(family: Family) -> &'static str {
    family.pick("ipv4/ip_forward", "ipv6/conf/all/forwarding")
}

/// A name as the `sysctl` program takes it, which swaps the dots in a link's name for slashes.
pub fn dotted(name: &str) -> String {
    let parts: Vec<String> = name.split('/').map(|part| part.replace('.', "/")).collect();
    format!("net.{}", parts.join("."))
}
