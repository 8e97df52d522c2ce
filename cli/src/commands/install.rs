//! `cleat install`.

use std::fs;
use std::path::{Path, PathBuf};

use cleat_cni::{IoContext, Result, json};
use cleat_plugins::rules::need;
use cleat_plugins::settings::{self, Settings};
use cleat_plugins::{PLUGINS, suite};
use nix::sys::signal::{SigSet, Signal};

use crate::output::say;

#[derive(clap::Args)]
pub struct Install {
    /// The runtime's plugin directory, usually /opt/cni/bin
    directory: PathBuf,
    /// Stay running until SIGTERM, as a DaemonSet's container must
    #[arg(long)]
    wait: bool,
}

impl Install {
    pub fn run(&self) -> Result<()> {
        // Plugins that cannot read the settings would fail every ADD.
        let settings =
            Settings::for_node().map_err(|error| error.within("nothing is installed"))?;
        // Chosen first, so that the first pod already gets it.
        let backend = choose_backend(&settings)
            .unwrap_or_else(|error| format!("Could not choose the firewall backend: {error}"));
        let (changed, directory) = (suite::install(&self.directory)?, self.directory.display());
        match changed.len() {
            0 => say(format_args!(
                "All {} plugins in {directory} are up to date.",
                PLUGINS.len()
            )),
            count => say(format_args!(
                "Installed {count} plugins in {directory}: {}.",
                changed.join(", ")
            )),
        }
        say(backend);
        if self.wait {
            let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
            signals
                .thread_block()
                .and_then(|()| signals.wait())
                .map_err(std::io::Error::from)?;
        }
        Ok(())
    }
}

/// Writes the iptables backend into the node's settings if the node needs it, and says what holds.
fn choose_backend(settings: &Settings) -> Result<String> {
    let file = Path::new(settings::FILE);
    if let Some(backend) = settings.backend {
        return Ok(format!(
            "Firewall backend: {}, as {} says.",
            format!("{backend:?}").to_lowercase(),
            file.display()
        ));
    }
    let Some(reason) = need::for_iptables()? else {
        return Ok("Firewall backend: nftables.".into());
    };
    let mut keys = Settings::file()?
        .and_then(|keys| keys.as_object().cloned())
        .unwrap_or_default();
    json::set(&mut keys, "backend", "iptables");
    let (fresh, contents) = (
        file.with_extension("new"),
        format!("{:#}\n", serde_json::Value::from(keys)),
    );
    let written = fs::create_dir_all(file.parent().unwrap_or(file))
        .and_then(|()| fs::write(&fresh, contents));
    written
        .and_then(|()| fs::File::open(&fresh)?.sync_all())
        .and_then(|()| fs::rename(&fresh, file))
        .on("write", file)?;
    Ok(format!(
        "Firewall backend: iptables, because {reason}. Written to {}.",
        file.display()
    ))
}
