//! Devices, as sysfs shows them.

use std::path::{Path, PathBuf};

use cleat_ipam::files;

pub const PCI_BUS: &str = "/sys/bus/pci/devices";
pub const AUXILIARY_BUS: &str = "/sys/bus/auxiliary/devices";

/// The directory of the device that is called `id` on a bus.
pub fn on_bus(bus: &str, id: &str) -> Option<PathBuf> {
    if id.contains('/') || id.starts_with('.') {
        return None;
    }
    Path::new(bus).join(id).canonicalize().ok()
}

/// The directory of the device behind one of the node's links. virtio has a device of its own
/// between the two, which is passed over.
pub fn device_of(link: &str) -> Option<PathBuf> {
    let entry = Path::new("/sys/class/net").join(link).join("device");
    Some(above_virtio(&entry.canonicalize().ok()?).into())
}

pub fn above_virtio(device: &Path) -> &Path {
    let name = device.file_name().unwrap_or_default().to_string_lossy();
    match device.parent() {
        Some(parent) if name.starts_with("virtio") => parent,
        _ => device,
    }
}

/// The first by name of the links that a device has on the node.
pub fn first_link(device: &Path) -> Option<String> {
    let mut directories = vec![device.join("net")];
    for name in files::names(device).unwrap_or_default() {
        if name.starts_with("virtio") {
            directories.push(device.join(name).join("net"));
        }
    }
    let mut names = Vec::new();
    for directory in directories {
        names.extend(files::names(&directory).unwrap_or_default());
    }
    names.into_iter().min()
}
