//! The flags of `dhcp daemon`. They are the reference's, in Go's syntax.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use cleat_cni::text::quoted;
use serde::{Deserialize, Serialize};

use crate::ipam::dhcp::config::USUAL_SOCKET;

/// A call starts the keeper with this, and with the locked lock file as its standard input.
pub const STARTED_BY_CALL: &str = "-started-by-call";

pub const USAGE: &str = "\
Usage: dhcp daemon [FLAG]...
Renews the DHCP leases of this node's pods.

  -broadcast            Ask servers to broadcast their replies
  -hostprefix PATH      Where the node's root is mounted
  -pidfile PATH         Write the process ID there
  -resendmax TIME       The longest pause between two attempts to renew (62s)
  -resendtimeout TIME   How long an ADD waits for a lease (60s)
  -socketpath PATH      The socket to listen on (/run/cni/dhcp.sock)
  -timeout TIME         How long one attempt to renew lasts (10s)";

/// Spanning tree keeps a new port closed for half of this.
const USUAL_PATIENCE: Duration = Duration::from_secs(60);

/// The flags that bear on an ADD's exchange. The keeper writes them into the lock file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ForCalls {
    pub broadcast: bool,
    patience: Option<Duration>,
}

impl ForCalls {
    pub fn patience(self) -> Duration {
        self.patience.unwrap_or(USUAL_PATIENCE)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Flags {
    pub for_calls: ForCalls,
    pub host_prefix: PathBuf,
    pub pid_file: Option<PathBuf>,
    pub socket: String,
    pub attempt: Duration,
    pub longest_pause: Duration,
    pub started_by_call: bool,
    pub help: bool,
}

impl Flags {
    pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Flags, String> {
        let mut flags = Flags {
            for_calls: ForCalls::default(),
            host_prefix: PathBuf::new(),
            pid_file: None,
            socket: USUAL_SOCKET.into(),
            attempt: Duration::from_secs(10),
            longest_pause: Duration::from_secs(62),
            started_by_call: false,
            help: false,
        };
        let mut words = arguments.map(|word| word.to_string_lossy().into_owned());
        while let Some(word) = words.next() {
            let (flag, attached) = match word.split_once('=') {
                Some((flag, value)) => (flag, Some(value)),
                None => (word.as_str(), None),
            };
            // Go takes two hyphens for one.
            let flag = flag
                .strip_prefix('-')
                .filter(|rest| rest.starts_with('-'))
                .unwrap_or(flag);
            let mut value = || {
                let value = attached.map(String::from).or_else(|| words.next());
                value.ok_or_else(|| format!("{flag} needs a value"))
            };
            match flag {
                "-broadcast" => flags.for_calls.broadcast = switch(flag, attached)?,
                "-hostprefix" => flags.host_prefix = value()?.into(),
                "-pidfile" => flags.pid_file = pid_file(value()?)?,
                "-resendmax" => flags.longest_pause = duration(flag, &value()?)?,
                "-resendtimeout" => flags.for_calls.patience = Some(duration(flag, &value()?)?),
                "-socketpath" => flags.socket = value()?,
                "-timeout" => flags.attempt = duration(flag, &value()?)?,
                "-h" | "-help" => flags.help = true,
                STARTED_BY_CALL => flags.started_by_call = true,
                _ => return Err(format!("{} is no flag", quoted(flag))),
            }
        }
        if flags.socket.is_empty() {
            flags.socket = USUAL_SOCKET.into();
        }
        Ok(flags)
    }
}

fn switch(flag: &str, value: Option<&str>) -> Result<bool, String> {
    match value.unwrap_or("true").to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        other => Err(format!("{flag} is {}; use true or false", quoted(other))),
    }
}

fn pid_file(path: String) -> Result<Option<PathBuf>, String> {
    if path.is_empty() {
        return Ok(None);
    }
    if !path.starts_with('/') {
        return Err(format!(
            "-pidfile is {}; give an absolute path",
            quoted(&path)
        ));
    }
    Ok(Some(path.into()))
}

fn duration(flag: &str, text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(time) if !time.is_zero() => Ok(time),
        _ => Err(format!(
            "{flag} is {}; write a time such as 10s or 1m30s",
            quoted(text)
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Flags, String> {
        Flags::parse(line.split_whitespace().map(OsString::from))
    }

    #[test]
    fn gos_spellings_mean_the_same() {
        let flags = parse("-broadcast -timeout 1m30s -hostprefix /host").unwrap();
        assert!(flags.for_calls.broadcast);
        assert_eq!(flags.attempt, Duration::from_secs(90));
        let other = "--broadcast=T --timeout=1.5m -hostprefix=/host -socketpath= -pidfile=";
        assert_eq!(parse(other), Ok(flags));
    }

    #[test]
    fn a_bad_flag_is_named() {
        for line in [
            "-timeout",
            "-timeout 0s",
            "-resendmax 5",
            "-pidfile a",
            "-broadcast=2",
            "-x",
        ] {
            let flag = line.split([' ', '=']).next().unwrap();
            assert!(parse(line).unwrap_err().contains(flag), "{line}");
        }
    }
}
