//! `cleat rollback`.

use cleat_cni::Result;
use cleat_engine::Node;
use cleat_engine::node::Settings;
use cleat_engine::teardown::rollback;

use crate::output::{counted, say};

pub fn run() -> Result<()> {
    let node = Node::new(Settings::cautious());
    let attachments = rollback::prepare(cleat_plugins::engine(&node))?;
    let handed = counted(attachments.len(), "running attachment");
    say(format_args!(
        "Handed {handed} over. Now copy the reference's plugins over ours."
    ));
    Ok(())
}
