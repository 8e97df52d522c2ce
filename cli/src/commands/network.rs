//! `cleat add`, `check`, `del` and `status`, with cnitool's arguments and variables.

use std::path::PathBuf;

use cleat_cni::{Args, Code, Error, Result, json};
use cleat_ipam::digest;
use serde_json::Value;

use crate::output;
use crate::runtime::{List, Runtime, Target};
use crate::survey::{USUAL_LISTS, USUAL_PLUGINS};

const DEFAULT_IFNAME: &str = "eth0";
/// How many hexadecimal digits of a digest cnitool puts in a container ID.
const CNITOOL_ID_DIGITS: usize = 20;

#[derive(clap::Args)]
pub struct Network {
    /// The network's name, as its list gives it
    network: String,
    /// The directory of lists
    #[arg(
        long,
        env = "NETCONFPATH",
        default_value = USUAL_LISTS,
        value_name = "DIR"
    )]
    conf_dir: PathBuf,
    /// The directories of plugins, separated by colons
    #[arg(
        long,
        env = "CNI_PATH",
        default_value = USUAL_PLUGINS,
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
    pub fn status(&self) -> Result<()> {
        let list = self.list()?;
        self.runtime(&list).status()
    }

    fn list(&self) -> Result<List> {
        List::find(&self.conf_dir, &self.network)
    }

    fn runtime<'a>(&'a self, list: &'a List) -> Runtime<'a> {
        Runtime {
            list,
            path: &self.plugin_dir,
        }
    }
}

impl Attachment {
    pub fn add(&self) -> Result<()> {
        let list = self.network.list()?;
        let result = self.network.runtime(&list).add(&self.target()?)?;
        output::json(&result);
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let list = self.network.list()?;
        self.network.runtime(&list).check(&self.target()?)
    }

    pub fn del(&self) -> Result<()> {
        let list = self.network.list()?;
        self.network.runtime(&list).del(&self.target()?)
    }

    fn target(&self) -> Result<Target> {
        let netns = std::path::absolute(&self.netns)?;
        // The ID is the one that cnitool derives, so that either tool can delete what the other added.
        let digest = digest::hex(&[&netns.to_string_lossy()], CNITOOL_ID_DIGITS);
        let container = format!("cnitool-{digest}");
        let ifname = match self.ifname.as_deref() {
            None | Some("") => DEFAULT_IFNAME,
            Some(given) => given,
        };
        let invalid = |problem: String| Error::new(Code::ENVIRONMENT, problem);
        Ok(Target {
            container: container.parse().map_err(invalid)?,
            ifname: ifname.parse().map_err(invalid)?,
            netns,
            args: Args(self.args.clone()),
            capability_args: self.capability_args()?,
        })
    }

    fn capability_args(&self) -> Result<Value> {
        if self.cap_args.is_empty() {
            return Ok(Value::Null);
        }
        json::parse(&self.cap_args).map_err(|error| error.within("CAP_ARGS"))
    }
}
