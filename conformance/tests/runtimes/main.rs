//! The plugins under real runtimes, on two joined nodes, and on Debian's kernel in QEMU.

mod containerd;
mod control_plane;
mod ctr;
mod daemon_set;
mod debian_kernel;
mod image;
mod incidents;
mod kube_proxy;
mod kubelet;
mod kubernetes;
mod machine;
mod manifests;
mod nomad;
mod overlay;
mod podman;
mod power_cut;
mod services;
mod vlans;
