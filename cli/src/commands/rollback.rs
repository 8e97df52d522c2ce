//! `cleat rollback`.

use cleat_cni::Result;
use cleat_plugins::settings::Settings;
use cleat_plugins::{Node, rollback};

use crate::output::{counted, say};

pub fn run() -> Result<()> {
    let node = Node::new(Settings::cautious());
    let attachments = rollback::prepare(&node)?;
    let handed = counted(attachments.len(), "running attachment");
    say(format_args!(
        "Handed {handed} over. Now copy the reference's plugins over ours."
    ));
    Ok(())
}
