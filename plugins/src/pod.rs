//! The pod's side of a call: its namespace and the interface in it.

use cleat_cni::{Call, Code, Error, IfName, Result};
use cleat_net::rtnl::Link;
use cleat_net::{Namespace, Rtnl};

use crate::Node;

pub struct Pod {
    pub namespace: Namespace,
    pub rtnl: Rtnl,
    pub ifname: IfName,
    /// `CNI_NETNS`, as results name it.
    pub path: String,
}

impl Pod {
    pub fn open(call: &Call) -> Result<Pod> {
        let path = call.netns()?.display();
        let problem =
            || format!("CNI_NETNS: {path} is not a network namespace; give the path of the pod's");
        Pod::if_present(call)?.ok_or_else(|| Error::new(Code::ENVIRONMENT, problem()))
    }

    /// For DEL, which may come when the namespace is gone.
    pub fn if_present(call: &Call) -> Result<Option<Pod>> {
        let Some(path) = &call.env.netns else {
            return Ok(None);
        };
        let Some(namespace) = Namespace::open(path)? else {
            return Ok(None);
        };
        let (rtnl, ifname) = (Rtnl::inside(&namespace)?, call.attachment()?.ifname);
        Ok(Some(Pod {
            namespace,
            rtnl,
            ifname,
            path: path.to_string_lossy().into_owned(),
        }))
    }

    pub fn interface(&self) -> Result<Link> {
        let missing = || Error::mismatch(format!("the pod has no interface {}", self.ifname));
        self.rtnl.link(&self.ifname)?.ok_or_else(missing)
    }

    /// The node's end of the pod's interface, if that is a veth to the node.
    pub fn host_link(&self, node: &Node) -> Result<Option<Link>> {
        let Some(inner) = self.rtnl.link(&self.ifname)?.filter(Link::is_veth) else {
            return Ok(None);
        };
        let Some(outer) = inner
            .peer
            .map(|index| node.rtnl()?.link_at(index).map_err(Error::from))
            .transpose()?
            .flatten()
        else {
            return Ok(None);
        };
        let leads_here =
            outer.peer_nsid == node.rtnl()?.nsid_of(&self.namespace)? || self.namespace.is_own()?;
        Ok((outer.is_veth() && outer.peer == Some(inner.index) && leads_here).then_some(outer))
    }
}
