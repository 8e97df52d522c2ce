//! Trying the kernel's features that every pod needs, in namespaces that end with the trial.

use std::io;

use cleat_net::rtnl::Veth;
use cleat_net::{Errno, Namespace, Rtnl};

/// A kernel answers a request that it does not know with one of these. Any other error, such as a
/// lack of privilege, says nothing about the kernel.
const UNKNOWN_REQUEST: [Errno; 3] = [Errno::EOPNOTSUPP, Errno::EINVAL, Errno::ENOPROTOOPT];

/// It is too long for an ordinary name.
const ALTNAME: &str = "cleat-trial-of-an-alternative-name";
const NSID: i32 = 1 << 24;
const STAMP: i32 = NSID + 1;

/// Why the trial ended early.
pub enum Stop {
    Lacks {
        feature: Feature,
        cause: String,
    },
    /// Neither this feature nor those after it have been tried.
    CannotTry {
        feature: Feature,
        cause: String,
    },
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Feature {
    StrictDumps,
    Altnames,
    Namespaces,
    Nsids,
    Veth,
}

impl Feature {
    /// In the order of the trial. The first two need no privilege.
    const ALL: [Feature; 5] = [
        Feature::StrictDumps,
        Feature::Altnames,
        Feature::Namespaces,
        Feature::Nsids,
        Feature::Veth,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Feature::StrictDumps => "strict netlink dumps",
            Feature::Altnames => "alternative link names",
            Feature::Namespaces => "network namespaces",
            Feature::Nsids => "chosen namespace IDs",
            Feature::Veth => "veth pairs",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Feature::Namespaces => "use a kernel that has CONFIG_NET_NS",
            Feature::Veth => "run `modprobe veth`, or use a kernel that has CONFIG_VETH",
            _ => "use Linux 5.10 or later",
        }
    }

    /// This feature, and those that are tried after it.
    pub fn onwards(self) -> impl Iterator<Item = Feature> {
        Feature::ALL.into_iter().filter(move |other| *other >= self)
    }

    /// Judges a request that needs this feature.
    fn judge<T>(self, answer: io::Result<T>) -> Result<T, Stop> {
        let feature = self;
        answer.map_err(|error| match cleat_net::errno(&error) {
            Some(errno) if UNKNOWN_REQUEST.contains(&errno) => Stop::Lacks {
                feature,
                cause: errno.desc().into(),
            },
            Some(errno) => Stop::CannotTry {
                feature,
                cause: errno.desc().into(),
            },
            None => Stop::CannotTry {
                feature,
                cause: error.to_string(),
            },
        })
    }

    /// The kernel accepted a request, and then does not show its effect.
    fn ignored(self) -> Stop {
        Stop::Lacks {
            feature: self,
            cause: "a request had no effect".into(),
        }
    }
}

pub fn run() -> Result<(), Stop> {
    let own = Feature::StrictDumps.judge(Rtnl::open())?;
    // A kernel without such names finds this query invalid.
    Feature::Altnames.judge(own.link(ALTNAME))?;

    let node = Feature::Namespaces.judge(Namespace::create())?;
    let pod = Feature::Namespaces.judge(Namespace::create())?;
    let in_node = Feature::Namespaces.judge(Rtnl::inside(&node))?;
    let in_pod = Feature::Namespaces.judge(Rtnl::inside(&pod))?;
    try_nsids(&in_node, &in_pod, &pod)?;
    try_veth(&in_node, &pod)
}

/// The node must be able to read the ID that a pod's namespace has for itself.
fn try_nsids(in_node: &Rtnl, in_pod: &Rtnl, pod: &Namespace) -> Result<(), Stop> {
    Feature::Nsids.judge(in_node.assign_nsid(pod, NSID))?;
    Feature::Nsids.judge(in_pod.assign_nsid(pod, STAMP))?;
    if Feature::Nsids.judge(in_node.stamp_of(NSID))? != Some(STAMP) {
        return Err(Feature::Nsids.ignored());
    }
    Ok(())
}

fn try_veth(in_node: &Rtnl, pod: &Namespace) -> Result<(), Stop> {
    let pair = Veth {
        name: "trial",
        mac: None,
        master: None,
        mtu: None,
        peer_name: "eth0",
        peer_mac: None,
        peer_namespace: Some(pod),
    };
    Feature::Veth.judge(in_node.add_veth(&pair))?;
    let Some(link) = Feature::Veth.judge(in_node.link(pair.name))? else {
        return Err(Feature::Veth.ignored());
    };
    Feature::Altnames.judge(in_node.add_altname(&link, ALTNAME))?;
    if Feature::Altnames.judge(in_node.link(ALTNAME))?.is_none() {
        return Err(Feature::Altnames.ignored());
    }
    Ok(())
}
