//! The list of backends.

use super::backend::RuleBackend;
use super::firewalld::FirewalldBackend;
use super::iptables::IptablesBackend;
use super::nftables::NftablesBackend;

/// nftables comes first, so that iptables can take over the rules that it does not support.
pub const BACKENDS: [&dyn RuleBackend; 3] = [&NftablesBackend, &IptablesBackend, &FirewalldBackend];
