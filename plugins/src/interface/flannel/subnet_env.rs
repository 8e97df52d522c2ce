//! The subnet.env file in which flanneld says what the node's subnets are.

use std::collections::HashSet;
use std::path::Path;

use cleat_cni::text::{self, quoted};
use cleat_cni::{Cidr, Code, Error, Result};

pub const DEFAULT_PATH: &str = "/run/flannel/subnet.env";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SubnetEnv {
    /// The cluster's networks, IPv4 first.
    pub networks: Vec<Cidr>,
    /// This node's subnets, IPv4 first.
    pub subnets: Vec<Cidr>,
    pub mtu: u32,
    /// Whether flanneld masquerades by itself.
    pub masquerades: bool,
}

impl SubnetEnv {
    pub fn read(path: &Path) -> Result<SubnetEnv> {
        let contents = text::read_file(path)?.unwrap_or_default();
        if contents.trim().is_empty() {
            let problem = format!(
                "{} is missing or empty: flanneld has not started on this node; see its pod's log",
                path.display()
            );
            return Err(Error::new(Code::TRY_AGAIN, problem));
        }
        SubnetEnv::parse(&contents).map_err(|error| error.within(path.display()))
    }

    pub fn parse(contents: &str) -> Result<SubnetEnv> {
        let variables = Variables::parse(contents);
        Ok(SubnetEnv {
            networks: variables.subnets("FLANNEL_NETWORK", "FLANNEL_IPV6_NETWORK")?,
            subnets: variables.subnets("FLANNEL_SUBNET", "FLANNEL_IPV6_SUBNET")?,
            mtu: variables.number("FLANNEL_MTU")?,
            masquerades: variables.boolean("FLANNEL_IPMASQ")?,
        })
    }
}

/// The file's assignments, as names and values in their order.
struct Variables<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Variables<'a> {
    /// Reads the text as a shell would: quotes, comments and `export` are allowed.
    fn parse(contents: &'a str) -> Variables<'a> {
        let mut assignments = Vec::new();
        for (_, line) in text::lines(contents) {
            let line = line.strip_prefix("export ").unwrap_or(line);
            let before_comment = line.split('#').next().unwrap_or_default();
            if let Some((name, value)) = before_comment.split_once('=') {
                assignments.push((name.trim(), value.trim().trim_matches(['"', '\''])));
            }
        }
        Variables(assignments)
    }

    /// The last assignment counts. An empty value is none.
    fn get(&self, key: &str) -> Option<&'a str> {
        let mut assignments = self.0.iter();
        let (_, value) = assignments.rfind(|(name, _)| name.eq_ignore_ascii_case(key))?;
        if value.is_empty() { None } else { Some(value) }
    }

    /// The subnets in two lists with commas, each once. One of the lists may be missing.
    fn subnets(&self, ipv4_key: &str, ipv6_key: &str) -> Result<Vec<Cidr>> {
        let mut subnets = Vec::new();
        let mut seen = HashSet::new();
        for key in [ipv4_key, ipv6_key] {
            let Some(list) = self.get(key) else {
                continue;
            };
            for item in list.split(',') {
                let parsed = item.trim().parse::<Cidr>();
                let address = parsed.map_err(|problem| Error::config(key, problem))?;
                if seen.insert(address.subnet()) {
                    subnets.push(address.subnet());
                }
            }
        }
        if subnets.is_empty() {
            return Err(missing(ipv4_key));
        }
        Ok(subnets)
    }

    fn number(&self, key: &str) -> Result<u32> {
        let value = self.get(key).ok_or_else(|| missing(key))?;
        value.parse().map_err(|_| {
            let problem = format!("{} is no number; write one like 1450", quoted(value));
            Error::config(key, problem)
        })
    }

    fn boolean(&self, key: &str) -> Result<bool> {
        let value = self.get(key).ok_or_else(|| missing(key))?;
        value.to_ascii_lowercase().parse().map_err(|_| {
            let value = quoted(value);
            let problem = format!("{value} is neither true nor false; write one of them");
            Error::config(key, problem)
        })
    }
}

fn missing(key: &str) -> Error {
    Error::config(key, "missing; restart flanneld, which writes this file")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_edited_by_hand_reads_like_flannelds() {
        let clean = "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.1.1/24\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n";
        let edited = "# net\r\n\r\nexport FLANNEL_NETWORK=\"10.244.0.0/16\"\r\nflannel_subnet = 10.244.1.1/24 # node\r\nX\r\nFLANNEL_MTU=1450\r\nFLANNEL_IPMASQ=True";
        assert_eq!(SubnetEnv::parse(edited), SubnetEnv::parse(clean));
        assert_eq!(
            SubnetEnv::parse(clean).unwrap().subnets,
            ["10.244.1.0/24".parse().unwrap()]
        );
    }
}
