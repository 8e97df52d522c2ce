//! PCI devices that a program drives, such as one on DPDK. The kernel has no link for them, and
//! knows nothing of their addresses.

use std::fs;
use std::path::Path;

const DRIVERS: [&str; 3] = ["vfio-pci", "uio_pci_generic", "igb_uio"];
const NETWORK_CLASS: &str = "0x02";

/// `device` is a directory in sysfs.
pub fn drives(device: &Path) -> bool {
    let Ok(driver) = fs::read_link(device.join("driver")) else {
        return false;
    };
    DRIVERS.iter().any(|name| driver.ends_with(name))
}

/// Whether the machine has a network card that a program drives.
pub fn drives_any_card() -> bool {
    let Ok(devices) = fs::read_dir("/sys/bus/pci/devices") else {
        return false;
    };
    let mut paths = devices.flatten().map(|device| device.path());
    paths.any(|device| drives(&device) && is_a_card(&device))
}

fn is_a_card(device: &Path) -> bool {
    let class = fs::read_to_string(device.join("class"));
    class.is_ok_and(|class| class.starts_with(NETWORK_CLASS))
}
