//! Whether the node has kube-proxy, and whether that has its rules.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use cleat_cni::{Cidr, Result};
use cleat_net::{Family, listeners};

use crate::firewall::{Firewall, Rule, Syntax, Table};
use crate::survey::Process;

const HEALTH_PORT: u16 = 10256;
/// How the names of programs begin that replace kube-proxy, and answer on its port.
const STAND_INS: [&str; 4] = ["cilium", "calico", "antrea", "ovnkube"];
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_STATUS_LINE: u64 = 64;

const IPTABLES_CHAIN: &str = "KUBE-SERVICES";
const NFTABLES_TABLE: &str = "kube-proxy";

pub const REMEDY: &str = "restart kube-proxy: in its nftables mode, or while it hangs, it does not \
                          write them again by itself; and stop whatever flushes the ruleset";

#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    InPlace,
    /// Its chains or its table are there, but no packet gets to a Service.
    Emptied,
    Absent,
}

pub fn rules(firewall: &Firewall, family: Family) -> Rules {
    let mut found = Rules::Absent;
    for table in firewall
        .tables
        .iter()
        .filter(|it| it.family == Some(family))
    {
        let is_whole = match table.syntax {
            Syntax::Iptables
                if table.name == "nat" && table.chains.contains_key(IPTABLES_CHAIN) =>
            {
                is_whole_in_iptables(table)
            }
            Syntax::Nftables if table.name == NFTABLES_TABLE => {
                let has_rules = |chain: &&str| !table.rules_of(chain).is_empty();
                ["nat-prerouting", "nat-output", "services"]
                    .iter()
                    .all(has_rules)
            }
            _ => continue,
        };
        if is_whole {
            return Rules::InPlace;
        }
        found = Rules::Emptied;
    }
    found
}

fn is_whole_in_iptables(nat: &Table) -> bool {
    let jump = format!("-j {IPTABLES_CHAIN}");
    let mut prerouting = nat.rules_of("PREROUTING").iter();
    prerouting.any(|rule| rule.line.ends_with(&jump)) && !nat.rules_of(IPTABLES_CHAIN).is_empty()
}

/// The address and the name of each Service that has a rule in the iptables mode.
pub fn services_in_iptables(firewall: &Firewall) -> Vec<(IpAddr, &str)> {
    let tables = firewall.tables.iter();
    let rules = tables.flat_map(|table| table.rules_of(IPTABLES_CHAIN));
    rules.filter_map(service_in).collect()
}

fn service_in(rule: &Rule) -> Option<(IpAddr, &str)> {
    if !rule.comment.ends_with("cluster IP") && !rule.comment.ends_with("endpoints") {
        return None;
    }
    let (_, rest) = rule.line.split_once(" -d ")?;
    let address: Cidr = rest.split(' ').next()?.parse().ok()?;
    Some((address.ip(), rule.comment.split([' ', ':']).next()?))
}

/// Says what shows that the node has kube-proxy, if anything does. That may take a second.
pub fn sign_of_life() -> Result<Option<String>> {
    let mut sockets = listeners::tcp()?.into_iter();
    let Some(socket) = sockets.find(|socket| socket.address.port() == HEALTH_PORT) else {
        return Ok(Process::named("kube-proxy").map(|_| "kube-proxy runs".into()));
    };
    let is_a_stand_in = |name: &str| STAND_INS.iter().any(|start| name.starts_with(start));
    if listeners::holders(is_a_stand_in)?.contains_key(&socket.inode) {
        return Ok(None);
    }
    let mut address = socket.address;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let health = match ask_for_health(address) {
        Ok(status) if status.contains(" 200") => "reports itself healthy",
        Ok(_) => "reports itself unhealthy",
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
            "hangs, and gives no answer"
        }
        Err(_) => "listens",
    };
    Ok(Some(format!("kube-proxy {health} on port {HEALTH_PORT}")))
}

/// Returns the first line of the answer.
fn ask_for_health(address: SocketAddr) -> std::io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n")?;
    let mut status = String::new();
    BufReader::new(stream.take(LONGEST_STATUS_LINE)).read_line(&mut status)?;
    Ok(status)
}
