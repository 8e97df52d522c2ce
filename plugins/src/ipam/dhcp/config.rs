//! The keys under `ipam`, and the options that they put into each message.

use std::collections::BTreeMap;

use cleat_cni::text::quoted;
use cleat_cni::{Args, Call, Error, Result};
use dhcproto::v4::OptionCode;
use serde::{Deserialize, Serialize};

pub const USUAL_SOCKET: &str = "/run/cni/dhcp.sock";

const NAMES: [(&str, OptionCode); 6] = [
    ("dhcp-client-identifier", OptionCode::ClientIdentifier),
    ("host-name", OptionCode::Hostname),
    ("routers", OptionCode::Router),
    ("subnet-mask", OptionCode::SubnetMask),
    ("user-class", OptionCode::UserClass),
    ("vendor-class-identifier", OptionCode::ClassIdentifier),
];
const REQUESTED_BY_DEFAULT: [OptionCode; 2] = [OptionCode::SubnetMask, OptionCode::Router];
/// A value for one of these would make the message unreadable.
const STRUCTURAL: [OptionCode; 4] = [
    OptionCode::Pad,
    OptionCode::OptionOverload,
    OptionCode::MessageType,
    OptionCode::End,
];
const LONGEST_VALUE: usize = 255;
/// What is left of a frame of the usual size, beside the headers and the longest client identifier.
const ROOM: usize = 950;

#[derive(Deserialize)]
struct Whole {
    ipam: Option<Keys>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    daemon_socket_path: Option<String>,
    priority: u32,
    provide: Vec<Provide>,
    request: Vec<Request>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Provide {
    option: String,
    value: Option<String>,
    from_arg: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    option: Option<String>,
    skip_default: bool,
}

/// The options of a pod's messages, by their codes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub provided: BTreeMap<u8, String>,
    pub requested: Vec<u8>,
}

impl Options {
    pub fn has_client_identifier(&self) -> bool {
        let code = OptionCode::ClientIdentifier.into();
        self.provided.contains_key(&code)
    }
}

pub struct Config {
    pub options: Options,
    /// The metric of the routes.
    pub priority: u32,
    /// Where a service manager may listen on the keeper's behalf.
    pub socket: String,
}

impl Config {
    pub fn read(call: &Call) -> Result<Config> {
        let keys = call.typed::<Whole>()?.ipam.unwrap_or_default();
        let options = Options {
            provided: provided(&keys.provide, &call.env.args)?,
            requested: requested(&keys.request)?,
        };
        // Each option has a byte for its code and one for its length.
        let sizes = options.provided.values().map(|value| value.len() + 2);
        let size = sizes.sum::<usize>() + options.requested.len();
        if size > ROOM {
            let problem = format!("the options take {size} bytes; keep them within {ROOM}");
            return Err(Error::config("ipam.provide", problem));
        }
        Ok(Config {
            options,
            priority: keys.priority,
            socket: keys.daemon_socket_path.unwrap_or(USUAL_SOCKET.into()),
        })
    }
}

fn provided(entries: &[Provide], args: &Args) -> Result<BTreeMap<u8, String>> {
    let mut options = BTreeMap::new();
    for (index, entry) in entries.iter().enumerate() {
        let key = |name| format!("ipam.provide[{index}].{name}");
        let code = code_of(&entry.option, &key("option"))?;
        if STRUCTURAL.contains(&code.into()) {
            let problem = format!("option {code} is part of the protocol itself; remove it");
            return Err(Error::config(&key("option"), problem));
        }
        let from_arg = entry.from_arg.as_deref().and_then(|name| args.get(name));
        for (name, value) in [("value", entry.value.as_deref()), ("fromArg", from_arg)] {
            let Some(value) = value else {
                continue;
            };
            if value.len() > LONGEST_VALUE {
                let length = value.len();
                let problem = format!("the value has {length} bytes; use at most {LONGEST_VALUE}");
                return Err(Error::config(&key(name), problem));
            }
            options.insert(code, value.into());
        }
    }
    Ok(options)
}

fn requested(entries: &[Request]) -> Result<Vec<u8>> {
    let mut codes = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        if let Some(option) = &entry.option {
            codes.push(code_of(option, &format!("ipam.request[{index}].option"))?);
        }
    }
    if codes.is_empty() || !entries.iter().any(|entry| entry.skip_default) {
        codes.extend(REQUESTED_BY_DEFAULT.map(u8::from));
    }
    codes.sort_unstable();
    codes.dedup();
    Ok(codes)
}

fn code_of(option: &str, key: &str) -> Result<u8> {
    if let Some((_, code)) = NAMES.iter().find(|(name, _)| *name == option) {
        return Ok((*code).into());
    }
    option.parse().map_err(|_| {
        let option = quoted(option);
        let names = NAMES.map(|(name, _)| name).join(", ");
        let problem =
            format!("{option} is no DHCP option; use a number up to 255, or one of {names}");
        Error::config(key, problem)
    })
}
