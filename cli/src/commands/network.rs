//! `cleat add`, `check`, `del` and `status`, with cnitool's arguments and variables.

use std::path::PathBuf;

use cleat_cni::{Args, Code, Error, IfName, Result, json};
use cleat_ipam::digest;
use serde_json::Value;

use crate::output;
use crate::runtime::{List, Runtime, Target};

#[derive(clap::Args)]
pub struct Network {
    /// The network's name, as its list gives it
    network: String,
    /// The directory of lists
    #[arg(
        long,
        env = "NETCONFPATH",
        default_value = "/etc/cni/net.d",
        value_name = "DIR"
    )]
    conf_dir: PathBuf,
    /// The directories of plugins, separated by colons
    #[arg(
        long,
        env = "CNI_PATH",
        default_value = "/opt/cni/bin",
        value_delimiter = ':',
        value_name = "DIRS"
    )]
    plugin_dir: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct Attachment {
    #[command(flatten)]
    network: Network,
    /// The path of the network namespace, such as /run/netns/web
    netns: PathBuf,
    /// The interface's name inside the namespace [default: eth0]
    #[arg(short, long, env = "CNI_IFNAME")]
    ifname: Option<String>,
    /// KEY=value pairs, separated by semicolons
    #[arg(long, env = "CNI_ARGS", default_value = "", hide_default_value = true)]
    args: String,
    /// Capability arguments in JSON, such as {"portMappings":[...]}
    #[arg(
        long,
        env = "CAP_ARGS",
        default_value = "",
        hide_default_value = true,
        value_name = "JSON"
    )]
    cap_args: String,
}

impl Network {
    fn run<T>(&self, verb: impl FnOnce(&Runtime) -> Result<T>) -> Result<T> {
        verb(&Runtime {
            list: &List::find(&self.conf_dir, &self.network)?,
            path: &self.plugin_dir,
        })
    }

    pub fn status(&self) -> Result<()> {
        self.run(|runtime| runtime.status())
    }
}

impl Attachment {
    fn target(&self) -> Result<Target> {
        let netns = std::path::absolute(&self.netns)?;
        let invalid = |problem: String| Error::new(Code::ENVIRONMENT, problem);
        // The ID that cnitool derives, so that either tool can delete what the other added.
        let container = format!("cnitool-{}", digest::hex(&[&netns.to_string_lossy()], 20))
            .parse()
            .map_err(invalid)?;
        let ifname = self
            .ifname
            .as_deref()
            .filter(|name| !name.is_empty())
            .unwrap_or("eth0")
            .parse::<IfName>()
            .map_err(invalid)?;
        let capability_args = if self.cap_args.is_empty() {
            Value::Null
        } else {
            json::parse(&self.cap_args).map_err(|error| error.within("CAP_ARGS"))?
        };
        Ok(Target {
            container,
            ifname,
            netns,
            args: Args(self.args.clone()),
            capability_args,
        })
    }

    pub fn add(&self) -> Result<()> {
        self.network
            .run(|runtime| runtime.add(&self.target()?))
            .map(|result| output::json(&result))
    }

    pub fn check(&self) -> Result<()> {
        self.network.run(|runtime| runtime.check(&self.target()?))
    }

    pub fn del(&self) -> Result<()> {
        self.network.run(|runtime| runtime.del(&self.target()?))
    }
}
