//! The subnet.env file in which flanneld says what the node's subnets are.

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
        let not_started = || {
            format!(
                "{} is missing or empty: flanneld has not started on this node; see its pod's log",
                path.display()
            )
        };
        let contents = text::read_file(path)?.filter(|contents| !contents.trim().is_empty());
        SubnetEnv::parse(&contents.ok_or_else(|| Error::new(Code::TRY_AGAIN, not_started()))?)
            .map_err(|error| error.within(path.display()))
    }

    /// Reads it as a shell would: the last assignment counts, and quotes, comments and `export` are allowed.
    pub fn parse(contents: &str) -> Result<SubnetEnv> {
        let assignments: Vec<(&str, &str)> = text::lines(contents)
            .filter_map(|(_, line)| assignment(line))
            .collect();
        let value = |key: &str| {
            assignments
                .iter()
                .rfind(|(name, _)| name.eq_ignore_ascii_case(key))
                .map(|(_, value)| *value)
                .filter(|value| !value.is_empty())
        };
        let missing =
            |key: &str| Error::config(key, "missing; restart flanneld, which writes this file");
        let cidrs = |keys: [&str; 2]| -> Result<Vec<Cidr>> {
            let (mut all, mut seen) = (Vec::new(), std::collections::HashSet::new());
            for (key, item) in keys.iter().flat_map(|key| {
                value(key)
                    .into_iter()
                    .flat_map(|list| list.split(','))
                    .map(move |item| (key, item))
            }) {
                let cidr = item
                    .trim()
                    .parse::<Cidr>()
                    .map_err(|problem| Error::config(key, problem))?
                    .subnet();
                all.extend(seen.insert(cidr).then_some(cidr));
            }
            if all.is_empty() {
                Err(missing(keys[0]))
            } else {
                Ok(all)
            }
        };
        let (networks, subnets) = (
            cidrs(["FLANNEL_NETWORK", "FLANNEL_IPV6_NETWORK"])?,
            cidrs(["FLANNEL_SUBNET", "FLANNEL_IPV6_SUBNET"])?,
        );
        let mtu = value("FLANNEL_MTU").ok_or_else(|| missing("FLANNEL_MTU"))?;
        let mtu = mtu.parse().map_err(|_| {
            Error::config(
                "FLANNEL_MTU",
                format!("{} is no number; write one like 1450", quoted(mtu)),
            )
        })?;
        let masquerades = value("FLANNEL_IPMASQ").ok_or_else(|| missing("FLANNEL_IPMASQ"))?;
        let not_boolean = |_| {
            Error::config(
                "FLANNEL_IPMASQ",
                format!(
                    "{} is neither true nor false; write one of them",
                    quoted(masquerades)
                ),
            )
        };
        Ok(SubnetEnv {
            networks,
            subnets,
            mtu,
            masquerades: masquerades
                .to_ascii_lowercase()
                .parse()
                .map_err(not_boolean)?,
        })
    }
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line
        .strip_prefix("export ")
        .unwrap_or(line)
        .split('#')
        .next()?
        .split_once('=')?;
    Some((key.trim(), value.trim().trim_matches(['"', '\''])))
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
