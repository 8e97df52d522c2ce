//! The plugins under real runtimes, on two joined nodes, and on Debian's kernel in QEMU.

mod containerd;
mod ctr;
mod daemon_set;
mod debian_kernel;
mod image;
mod incidents;
mod kubelet;
mod kubernetes;
mod machine;
mod overlay;
mod podman;
mod power_cut;
mod vlans;
