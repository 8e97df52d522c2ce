//! `cleat serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use cleat_cni::{Result, text};
use serde_json::json;

use crate::output;
use crate::serve::{self, Mode, Settings, look};
use crate::survey::Places;

const PORT: u16 = 9737;
const INTERVALS: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
pub struct Serve {
    /// Where to listen: an address, with or without a port [default: 127.0.0.1:9737]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// The time from one look at the node to the next
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_interval)]
    interval: Duration,
    /// Repair nothing
    #[arg(long)]
    report_only: bool,
    #[command(flatten)]
    places: Places,
    /// With this and the next, the server runs each of its looks.
    #[arg(long, hide = true)]
    one_look: bool,
    #[arg(long, hide = true, requires = "one_look")]
    hold_back: Vec<String>,
}

fn parse_address(given: &str) -> Result<SocketAddr, String> {
    let with_usual_port = given.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, PORT));
    with_usual_port.or(given.parse()).map_err(|_| {
        let given = text::quoted(given);
        format!("{given} is no address; write one like 192.0.2.10, 0.0.0.0:9737 or [::]:9737")
    })
}

fn parse_interval(given: &str) -> Result<Duration, String> {
    let interval = humantime::parse_duration(given).map_err(|error| error.to_string())?;
    if !INTERVALS.contains(&interval) {
        return Err("give a time from 100ms to 24h".into());
    }
    Ok(interval)
}

impl Serve {
    pub fn run(&self) -> Result<()> {
        if self.one_look {
            let look = look::take(&self.places, |finding| {
                !self.report_only && !self.hold_back.contains(&finding.identity())
            })?;
            output::json_line(&json!(look));
            return Ok(());
        }
        let on_loopback = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), PORT);
        serve::run(&Settings {
            address: self.listen.unwrap_or(on_loopback),
            interval: self.interval,
            mode: if self.report_only {
                Mode::ReportOnly
            } else {
                Mode::Repair
            },
            places: &self.places,
        })
    }
}
