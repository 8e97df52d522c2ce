//! The pod that a list is run for.

use std::path::PathBuf;

use cleat_cni::{Args, ContainerId, IfName};
use serde_json::Value;

pub struct Target {
    pub container: ContainerId,
    pub ifname: IfName,
    pub netns: PathBuf,
    pub args: Args,
    /// An object, or null.
    pub capability_args: Value,
}
