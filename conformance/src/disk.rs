//! A store that outlives its node, and the nodes that take it over.

use std::path::PathBuf;
use std::{env, fs, process};

use crate::configs::{SMALL, own_subnets, sized};
use crate::names::unique;
use crate::node::Node;
use crate::paths::BOOT_ID;
use crate::scene::Scene;

/// Two texts of /etc/machine-id.
pub const MACHINE: Option<&str> = Some("11111111111111111111111111111111");
pub const OTHER_MACHINE: Option<&str> = Some("22222222222222222222222222222222");

/// A directory that each node mounts at /var/lib/cni.
pub struct Disk {
    dir: PathBuf,
    subnets: String,
}

impl Disk {
    pub fn new() -> Self {
        let dir = env::temp_dir().join(unique(&format!("cleat-disk-{}-", process::id())));
        fs::create_dir(&dir).expect("the temporary directory is writable");
        Self {
            dir,
            subnets: own_subnets(),
        }
    }

    /// The subnets of every node on this disk.
    pub fn subnets(&self) -> &str {
        &self.subnets
    }

    /// A node on this disk, with a small range. Boots with different numbers have different boot
    /// IDs. The thread stays where it is.
    pub fn boot(&self, machine_id: Option<&str>, boot: u8) -> Scene {
        let scene = Scene::on(Node::another("node"), sized(&self.subnets, SMALL));
        let own = scene.directory("identity").display().to_string();
        scene.run(&format!("cp -a /etc {own}/etc"));
        scene.run(&format!("rm -f {own}/etc/machine-id"));
        if let Some(id) = machine_id {
            scene.write(format!("{own}/etc/machine-id"), &format!("{id}\n"));
        }
        scene.write(
            format!("{own}/boot_id"),
            &format!("{boot:08x}-0000-4000-8000-{boot:012x}\n"),
        );
        scene.run("mkdir -p /var/lib/cni");
        scene.run(&format!("mount --bind {} /var/lib/cni", self.dir.display()));
        scene.run(&format!("mount --bind {own}/boot_id {BOOT_ID}"));
        scene.run(&format!("mount --bind {own}/etc /etc"));
        scene
    }
}

impl Default for Disk {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.dir);
    }
}
