//! The pod's side of a call: its namespace and the interface in it.

use cleat_cni::{Call, Code, Error, IfName, Result};
use cleat_net::rtnl::Link;
use cleat_net::{Namespace, Rtnl};

use super::context::Node;

pub struct Pod {
    pub namespace: Namespace,
    /// A socket inside the pod.
    pub rtnl: Rtnl,
    pub ifname: IfName,
    /// `CNI_NETNS`, as results name it.
    pub path: String,
}

impl Pod {
    pub fn open(call: &Call) -> Result<Pod> {
        let path = call.netns()?.display();
        Pod::if_present(call)?.ok_or_else(|| {
            let problem =
                format!("CNI_NETNS: {path} is not a network namespace; give the path of the pod's");
            Error::new(Code::ENVIRONMENT, problem)
        })
    }

    /// For DEL, which may come when the namespace is gone.
    pub fn if_present(call: &Call) -> Result<Option<Pod>> {
        let Some(path) = &call.env.netns else {
            return Ok(None);
        };
        let Some(namespace) = Namespace::open(path)? else {
            return Ok(None);
        };
        Ok(Some(Pod {
            rtnl: Rtnl::inside(&namespace)?,
            namespace,
            ifname: call.attachment()?.ifname,
            path: path.to_string_lossy().into_owned(),
        }))
    }

    /// The link that `CNI_IFNAME` names.
    pub fn interface(&self) -> Result<Link> {
        let link = self.rtnl.link(&self.ifname)?;
        link.ok_or_else(|| Error::mismatch(format!("the pod has no interface {}", self.ifname)))
    }

    /// The node's end of the pod's interface, if that interface is a veth to the node.
    pub fn host_link(&self, node: &Node) -> Result<Option<Link>> {
        let Some(inner) = self.rtnl.link(&self.ifname)?.filter(Link::is_veth) else {
            return Ok(None);
        };
        let Some(peer_index) = inner.peer else {
            return Ok(None);
        };
        let Some(outer) = node.rtnl()?.link_at(peer_index)? else {
            return Ok(None);
        };
        // Indexes repeat between namespaces, so the node's link must be shown to lead back.
        let leads_to_pod =
            outer.peer_nsid == node.rtnl()?.nsid_of(&self.namespace)? || self.namespace.is_own()?;
        if outer.is_veth() && outer.peer == Some(inner.index) && leads_to_pod {
            Ok(Some(outer))
        } else {
            Ok(None)
        }
    }

    /// The host link of the pod that `CNI_NETNS` leads to, if there are both.
    pub fn host_link_of(node: &Node, call: &Call) -> Result<Option<Link>> {
        match Pod::if_present(call)? {
            Some(pod) => pod.host_link(node),
            None => Ok(None),
        }
    }
}
