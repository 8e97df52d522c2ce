//! A pod's namespace, and what a runtime says about it.

use std::fs;
use std::ops::Deref;

use nix::mount::{MntFlags, umount2};
use serde_json::{Map, Value, json};

use crate::host::Host;
use crate::protocol::Protocol;

/// A namespace with the arguments of one attachment. Each `with_` method returns another view of
/// the same namespace, so one pod can join two networks or be deleted with other arguments.
#[derive(Clone)]
pub struct Pod {
    host: Host,
    pub container_id: String,
    pub ifname: String,
    pub cni_netns: String,
    pub cni_args: String,
    pub capabilities: Map<String, Value>,
}

impl Pod {
    /// A pod in `host`'s namespace, with the host's name as its container ID, on `eth0`.
    pub fn new(host: Host) -> Self {
        Self {
            container_id: host.name().into(),
            ifname: "eth0".into(),
            cni_netns: host.netns().into(),
            cni_args: String::new(),
            capabilities: Map::new(),
            host,
        }
    }

    pub fn with_id(&self, container_id: &str) -> Self {
        Self {
            container_id: container_id.into(),
            ..self.clone()
        }
    }

    pub fn with_ifname(&self, ifname: &str) -> Self {
        Self {
            ifname: ifname.into(),
            ..self.clone()
        }
    }

    /// Sends this text as `CNI_NETNS`, instead of the namespace's path.
    pub fn with_netns(&self, cni_netns: &str) -> Self {
        Self {
            cni_netns: cni_netns.into(),
            ..self.clone()
        }
    }

    pub fn with_args(&self, cni_args: &str) -> Self {
        Self {
            cni_args: cni_args.into(),
            ..self.clone()
        }
    }

    /// Sets a capability argument, which plugins that declare it get in `runtimeConfig`.
    pub fn with_capability(&self, name: &str, value: Value) -> Self {
        let mut pod = self.clone();
        pod.capabilities.insert(name.into(), value);
        pod
    }

    /// Adds a port mapping for every address of the node.
    pub fn publish(&self, protocol: Protocol, host_port: u16, container_port: u16) -> Self {
        self.publish_on("", protocol, host_port, container_port)
    }

    /// Adds a port mapping with this text as its `hostIP`.
    pub fn publish_on(
        &self,
        host_ip: &str,
        protocol: Protocol,
        host_port: u16,
        container_port: u16,
    ) -> Self {
        let mapping = json!({
            "hostPort": host_port, "containerPort": container_port,
            "protocol": protocol.name(), "hostIP": host_ip,
        });
        let mut pod = self.clone();
        let mappings = pod.capabilities.entry("portMappings").or_insert(json!([]));
        let mappings = mappings.as_array_mut().expect("portMappings is a list");
        mappings.push(mapping);
        pod
    }

    /// Ends the pod with no DEL: its servers stop and its namespace is unmounted. The kernel
    /// removes its links a moment later.
    pub fn vanish(&self) {
        self.stop_serving();
        self.with_files(|| {
            umount2(self.netns(), MntFlags::MNT_DETACH).expect("the pod's namespace is mounted");
            fs::remove_file(self.netns()).expect("the mount point can be removed");
        });
    }
}

impl Deref for Pod {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
