//! Running another command of this binary, in a process of its own.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use cleat_engine::node::this_build;

use crate::container::ROOT_VARIABLE;
use crate::survey::Places;

/// It looks for lists and plugins where this process was told to.
pub fn command(places: &Places) -> Command {
    let mut command = Command::new(this_build::RUNNING);
    // The child has this process's root directory, which is the node's already.
    command
        .arg0("cleat")
        .env_remove(ROOT_VARIABLE)
        .stdin(Stdio::null());
    places.pass_to(&mut command);
    command
}
