//! Old public names, kept for outside users. Nothing in Cleat uses them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::result::Outcome;

impl Outcome {
    #[doc(hidden)]
    #[deprecated(note = "use Outcome::gateway_for")]
    pub fn gateway(&self, ipv4: bool) -> Option<IpAddr> {
        if ipv4 {
            self.gateway_for(Ipv4Addr::UNSPECIFIED.into())
        } else {
            self.gateway_for(Ipv6Addr::UNSPECIFIED.into())
        }
    }
}
