//! The limit that old versions of the specification set on addresses of one family.

use cleat_cni::{Cidr, Error, Result, Version};

/// Before 0.3.0 a result holds one IPv4 and one IPv6 address at most. The error names `key`.
pub(crate) fn check_fit_in_result(version: Version, key: &str, addresses: &[Cidr]) -> Result<()> {
    let ipv4_count = addresses.iter().filter(|cidr| cidr.is_ipv4()).count();
    let ipv6_count = addresses.len() - ipv4_count;
    if version < Version::V0_3_0 && (ipv4_count > 1 || ipv6_count > 1) {
        let problem =
            format!("cniVersion {version} allows one address per family; use 0.3.0 or later");
        return Err(Error::config(key, problem));
    }
    Ok(())
}
