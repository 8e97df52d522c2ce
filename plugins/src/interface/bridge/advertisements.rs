//! `"acceptRA": false`, which keeps the pod from obeying router advertisements.

use cleat_cni::{Error, Result};
use cleat_engine::difference::{Difference, Part};
use cleat_engine::node::Pod;
use cleat_net::{Errno, Family, Tolerate, sysctl};

fn setting(pod: &Pod) -> String {
    sysctl::of_link(Family::V6, &pod.ifname, "accept_ra")
}

/// The pod's interface is still down, so it has heard none.
pub fn ignore(pod: &Pod) -> Result<()> {
    let written = pod.namespace.enter(|| sysctl::ensure(&setting(pod), "0"))?;
    // A link without IPv6 has no such setting.
    if let Err(error) = written.tolerate(&[Errno::ENOENT]) {
        let problem = format!("{error}; make /proc/sys writable, or remove the key");
        return Err(Error::config("acceptRA", problem));
    }
    Ok(())
}

pub fn difference(pod: &Pod) -> Result<Option<Difference>> {
    let value = pod.namespace.enter(|| sysctl::read(&setting(pod)))?;
    let Some(value) = value.tolerate(&[Errno::ENOENT])? else {
        return Ok(None);
    };
    if value == "0" {
        return Ok(None);
    }
    let name = sysctl::dotted(&setting(pod));
    let text = format!("acceptRA is false, but the pod's {name} is {value}");
    Ok(Some(Difference::changed(Part::Interface, text)))
}
