//! `cleat install`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cleat_cni::{Code, Error, IoContext, Result, json};
use cleat_engine::node::{Settings, settings};
use cleat_engine::rules::choice;
use cleat_plugins::{TABLE, files};
use nix::sys::signal::{SigSet, Signal};
use serde_json::Value;

use super::kernel_trial::{self, Feature, Stop};
use crate::output::{counted, say};

#[derive(clap::Args)]
pub struct Install {
    /// The runtime's plugin directory, usually /opt/cni/bin
    directory: PathBuf,
    /// Stay running until SIGTERM, as a DaemonSet's container must
    #[arg(long)]
    wait: bool,
    /// Say what would be installed, and write nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
}

impl Install {
    pub fn run(&self) -> Result<()> {
        // Plugins that cannot read the settings would fail every ADD.
        let settings =
            Settings::for_node().map_err(|error| error.within("nothing is installed"))?;
        let untried = try_kernel().map_err(|error| error.within("nothing is installed"))?;
        // The backend is chosen first, so that the first pod already gets it.
        let backend_message = self
            .choose_backend(&settings)
            .unwrap_or_else(|error| format!("Firewall backend: chosen at each ADD ({error})."));
        let (verb, changed) = if self.dry_run {
            ("Would install", files::outdated_in(&self.directory)?)
        } else {
            ("Installed", files::install(&self.directory)?)
        };
        let directory = self.directory.display();
        match changed.len() {
            0 => say(format_args!(
                "All {} plugins in {directory} are up to date.",
                TABLE.len()
            )),
            count => say(format_args!(
                "{verb} {} in {directory}: {}.",
                counted(count, "plugin"),
                changed.join(", ")
            )),
        }
        say(backend_message);
        if let Some(untried) = untried {
            say(untried);
        }
        if self.wait {
            wait_for_signal_to_stop()?;
        }
        Ok(())
    }

    /// Writes the iptables backend into the node's settings if the node needs it. Returns a line that names the backend.
    fn choose_backend(&self, settings: &Settings) -> Result<String> {
        let file = Path::new(settings::FILE);
        if let Some(backend) = settings.backend {
            let backend = format!("{backend:?}").to_lowercase();
            return Ok(format!(
                "Firewall backend: {backend}, as {} says.",
                file.display()
            ));
        }
        let Some(reason) = choice::reason_for_iptables()? else {
            return Ok("Firewall backend: nftables.".into());
        };
        if self.dry_run {
            let file = file.display();
            return Ok(format!(
                "Firewall backend: iptables, because {reason}. That would be written to {file}."
            ));
        }
        let mut keys = Settings::file()?
            .and_then(|keys| keys.as_object().cloned())
            .unwrap_or_default();
        json::set(&mut keys, "backend", "iptables");
        let contents = format!("{:#}\n", Value::from(keys));
        replace_file(file, &contents).on("write", file)?;
        Ok(format!(
            "Firewall backend: iptables, because {reason}. Written to {}.",
            file.display()
        ))
    }
}

/// Fails if the kernel lacks a feature. Returns a line that names those which could not be tried.
fn try_kernel() -> Result<Option<String>> {
    match kernel_trial::run() {
        Ok(()) => Ok(None),
        Err(Stop::Lacks { feature, cause }) => {
            let name = feature.name();
            let problem = format!("the kernel lacks {name} ({cause}); {}", feature.remedy());
            Err(Error::new(Code::IO, problem))
        }
        Err(Stop::CannotTry { feature, cause }) => {
            let names: Vec<&str> = feature.onwards().map(Feature::name).collect();
            Ok(Some(format!(
                "Could not try the kernel's {} ({cause}). Linux 5.10 and later have them.",
                names.join(", ")
            )))
        }
    }
}

fn wait_for_signal_to_stop() -> io::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;
    signals.wait()?;
    Ok(())
}

/// Writes a file in such a way that a reader sees either the old contents or the new.
fn replace_file(file: &Path, contents: &str) -> io::Result<()> {
    if let Some(directory) = file.parent() {
        fs::create_dir_all(directory)?;
    }
    let temporary = file.with_extension("new");
    fs::write(&temporary, contents)?;
    fs::File::open(&temporary)?.sync_all()?;
    fs::rename(&temporary, file)
}
