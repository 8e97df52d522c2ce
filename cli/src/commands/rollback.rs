//! `cleat rollback`.

use cleat_cni::{Result, json};
use cleat_engine::Node;
use cleat_engine::node::Settings;
use cleat_engine::record::Record;
use cleat_engine::teardown::rollback;

use crate::output::{counted, say};
use crate::survey::{Places, Survey};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    places: Places,
}

pub fn run(options: &Options) -> Result<()> {
    warn_of_lists(&Survey::take(&options.places));
    let node = Node::new(Settings::cautious());
    let attachments = rollback::prepare(cleat_plugins::engine(&node))?;
    warn_of_pods(&attachments);
    let handed = counted(attachments.len(), "running attachment");
    say(format_args!(
        "Handed {handed} over. Now copy the reference's plugins over ours."
    ));
    Ok(())
}

fn warn_of_lists(survey: &Survey) {
    for stage in survey.networks.iter().flat_map(|network| &network.stages) {
        let has_ranges = json::get(&stage.call.config, "sourceRanges").is_some();
        if stage.plugin_name() == "portmap" && has_ranges {
            say(format_args!(
                "Warning: {} has sourceRanges, which the reference ignores. Anyone can call the \
                 host ports of the pods that it starts; use conditionsV4 and conditionsV6.",
                stage.file.display()
            ));
        }
    }
}

/// A pod's list need not be on disk.
fn warn_of_pods(attachments: &[Record]) {
    for record in attachments {
        if let Some(ports) = &record.ports
            && ports.source_ranges.is_some()
        {
            say(format_args!(
                "Warning: {} on {} has sourceRanges, which the reference ignores. They hold until \
                 it is recreated, and then anyone can call its host ports.",
                record.describe(),
                record.owner.network
            ));
        }
    }
}
