//! A throwaway machine: its own network, its own state directories and its own plugins.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Once;

use serde_json::Value;

use crate::call::Call;
use crate::host::Host;
use crate::isolation::{SCRATCH, SHARED, isolated_host, mount_new_netns, mount_own_copy};
use crate::kernel::UPLINK;
use crate::names::unique;
use crate::network::Network;
use crate::paths;
use crate::pod::Pod;
use crate::waiting::eventually;

/// A node, with tmpfs on /run, /var/lib, /var/log and /etc/cni. It all goes when the test ends.
pub struct Node {
    host: Host,
    plugin_dir: PathBuf,
}

impl Node {
    /// The addresses at the two ends of the link that [`Node::outside`] makes.
    pub const V4: &str = "192.0.2.10";
    pub const V6: &str = "2001:db8:ffff::10";
    pub const OUTSIDE_V4: &str = "192.0.2.1";
    pub const OUTSIDE_V6: &str = "2001:db8:ffff::1";

    /// Makes a node and moves the calling thread into it: `std::fs` then sees the node's files.
    pub fn boot() -> Self {
        let node = Self::another("node");
        node.move_thread_in();
        node
    }

    /// Makes a further node. The thread stays where it is: reach the files through [`Host::enter`].
    pub fn another(name: &str) -> Self {
        Self::on(isolated_host(name))
    }

    pub(crate) fn on(host: Host) -> Self {
        if let Some(plugin_dir) = paths::plugin_dir() {
            return Self { host, plugin_dir };
        }
        let node = Self {
            host,
            plugin_dir: Path::new(SCRATCH).join("bin"),
        };
        // An install writes 100 MB, so one serves all nodes.
        static INSTALL: Once = Once::new();
        let installed = Path::new(SHARED).join("plugins");
        INSTALL.call_once(|| _ = node.cleat(["install"]).arg(&installed).run().success());
        mount_own_copy(&node, &installed, &node.plugin_dir);
        node
    }

    /// The directory of the plugins under test.
    pub fn plugin_dir(&self) -> &Path {
        &self.plugin_dir
    }

    /// Makes a directory for the test's own use.
    pub fn directory(&self, name: &str) -> PathBuf {
        let path = Path::new(SCRATCH).join(name);
        self.enter(|| fs::create_dir_all(&path))
            .expect("the node's tmpfs is writable");
        path
    }

    /// Makes a directory with copies of some of the plugins under test.
    pub fn copy_plugins(&self, name: &str, plugins: &[&str]) -> PathBuf {
        let dir = self.directory(name);
        for plugin in plugins {
            self.install_program(&self.plugin_dir.join(plugin), &dir.join(plugin));
        }
        dir
    }

    /// Makes a directory with copies of some of the reference's plugins.
    pub fn copy_reference_plugins(&self, name: &str, plugins: &[&str]) -> PathBuf {
        let dir = self.directory(name);
        for plugin in plugins {
            self.install_program(&paths::reference_dir().join(plugin), &dir.join(plugin));
        }
        dir
    }

    /// Writes a third party's plugin, a shell script. Returns the `CNI_PATH` that has it after the
    /// plugins under test.
    pub fn third_party_plugin(&self, name: &str, body: &str) -> [PathBuf; 2] {
        let dir = self.directory("third-party");
        self.script(&dir.join(name), body);
        [self.plugin_dir.clone(), dir]
    }

    /// Writes a shell script, to stand in a list as a third party's plugin or on `PATH` as a tool.
    pub fn script(&self, path: &Path, body: &str) {
        let source = path.with_extension("source");
        self.write(
            &source,
            &format!("#!/bin/sh\nPATH={}\n{body}\n", paths::TOOLS),
        );
        self.install_program(&source, path);
        self.enter(|| fs::remove_file(&source))
            .expect("the file was just written");
    }

    /// Copies a program from a child process. Had this process opened it for writing, another
    /// test's fork could hold the descriptor, and executing it would fail with "Text file busy".
    pub fn install_program(&self, from: &Path, to: &Path) {
        self.command("install")
            .args(["-m", "755"])
            .args([from, to])
            .run()
            .success();
    }

    /// Writes a file on the node, with its directories.
    pub fn write(&self, path: impl AsRef<Path>, text: &str) {
        let path = path.as_ref();
        let written = self.with_files(|| {
            fs::create_dir_all(path.parent().expect("an absolute path"))?;
            fs::write(path, text)
        });
        if let Err(error) = written {
            panic!("{}: {error}", path.display());
        }
    }

    /// A pod with an empty network namespace. `name` is also its container ID.
    pub fn pod(&self, name: &str) -> Pod {
        let path = unique("/run/netns/cni-");
        self.write(&path, "");
        mount_new_netns(self, &path);
        Pod::new(self.at(name, path))
    }

    /// A pod of the Kubernetes namespace `default`, with the `CNI_ARGS` that the kubelet sends.
    pub fn kubernetes_pod(&self, name: &str) -> Pod {
        let args = format!("IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME={name}");
        self.pod(name).with_args(&args)
    }

    /// A runtime for a conflist, with the plugins under test and an empty `PATH`.
    pub fn network(&self, list: Value) -> Network {
        Network::new(&self.host, list, &self.plugin_dir)
    }

    /// One of the plugins under test, with only `CNI_PATH` and an empty `PATH` set.
    pub fn plugin(&self, name: &str) -> Call {
        Call::new(self, self.plugin_dir.join(name)).env("CNI_PATH", &self.plugin_dir)
    }

    /// The `cleat` command, with `CNI_PATH` and the usual `PATH` set.
    pub fn cleat<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Call {
        self.command(paths::cleat())
            .args(args)
            .env("CNI_PATH", &self.plugin_dir)
    }

    /// A machine beyond the node's `uplink`, and its default route. It has no route to the pods.
    pub fn outside(&self) -> Host {
        let outside = isolated_host("outside");
        let near_v4 = format!("{}/24", Self::V4);
        let near_v6 = format!("{}/64", Self::V6);
        let far_v4 = format!("{}/24", Self::OUTSIDE_V4);
        let far_v6 = format!("{}/64", Self::OUTSIDE_V6);
        self.join(UPLINK, &[&near_v4, &near_v6], &outside, &[&far_v4, &far_v6]);
        self.run(&format!("ip route add default via {}", Self::OUTSIDE_V4));
        self.run(&format!("ip route add default via {}", Self::OUTSIDE_V6));
        outside
    }

    /// Joins the node to another host by a veth, named `link` at both ends, with these CIDRs.
    /// [`Node::leftovers`] passes over links whose name begins with `uplink`.
    pub fn join(&self, link: &str, near: &[&str], other: &Host, far: &[&str]) {
        self.run(&format!(
            "ip link add {link} type veth peer name {link} netns {}",
            other.netns()
        ));
        bring_up(self, link, near);
        bring_up(other, link, far);
        eventually("the link is up", || {
            self.link(link)["operstate"] == "UP" && other.link(link)["operstate"] == "UP"
        });
    }
}

impl Deref for Node {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

/// Sets one end of a new veth up, with these CIDRs.
fn bring_up(host: &Host, link: &str, addresses: &[&str]) {
    // Until its link-local address has passed DAD, a router cannot solicit neighbours.
    host.set_sysctl(&format!("net/ipv6/conf/{link}/accept_dad"), "0");
    let mut batch = format!("link set {link} up\n");
    for address in addresses {
        let flag = if address.contains(':') { "nodad" } else { "" };
        batch += &format!("address add {address} dev {link} {flag}\n");
    }
    host.command("ip")
        .args(["-batch", "-"])
        .stdin(batch)
        .run()
        .success();
}
