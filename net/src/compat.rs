//! Deprecated names, kept so that code written against an earlier release still compiles.

use std::io;

use ipnetwork::IpNetwork;

use crate::firewalld::Firewalld;
use crate::iptables::Edit;
use crate::nft::{Batch, Element, Field, Rule, Table};
use crate::rtnl::{Address, Link, LinkChange, NewAddress, NewBridge, PortModes, Rtnl};

impl Rtnl {
    #[doc(hidden)]
    #[deprecated(note = "use `assign_address`")]
    pub fn add_address(
        &self,
        link: &Link,
        network: IpNetwork,
        protocol: u8,
        detect_duplicates: bool,
    ) -> io::Result<bool> {
        let address = NewAddress {
            network,
            protocol,
            detect_duplicates,
        };
        self.assign_address(link, &address)
    }

    #[doc(hidden)]
    #[deprecated(note = "use `addresses_of` or `all_addresses`")]
    pub fn addresses(&self, index: u32) -> io::Result<Vec<Address>> {
        if index == 0 {
            self.all_addresses()
        } else {
            self.addresses_of(index)
        }
    }

    #[doc(hidden)]
    #[deprecated(note = "use `create_bridge`")]
    pub fn add_bridge(
        &self,
        name: &str,
        settings: &LinkChange,
        vlan_filtering: bool,
        netfilter: bool,
    ) -> io::Result<()> {
        let bridge = NewBridge {
            name,
            mac: settings.mac.unwrap_or_default(),
            mtu: settings.mtu,
            vlan_filtering,
            netfilter,
        };
        self.create_bridge_with(&bridge, settings)
    }

    #[doc(hidden)]
    #[deprecated(note = "use `configure_port`")]
    pub fn set_port_modes(&self, port: &Link, hairpin: bool, isolated: bool) -> io::Result<()> {
        self.configure_port(port, PortModes { hairpin, isolated })
    }

    #[doc(hidden)]
    #[deprecated(note = "use `add_tagged_vlans` or `set_native_vlan`")]
    pub fn add_vlans(&self, port: &Link, ids: &[u16], native: bool) -> io::Result<()> {
        if native {
            self.add_native_vlans(port, ids)
        } else {
            self.add_tagged_vlans(port, ids)
        }
    }
}

impl Firewalld {
    #[doc(hidden)]
    #[deprecated(note = "use `find`, which tells a timeout from a firewalld that is not running")]
    pub fn connect() -> Option<Firewalld> {
        Firewalld::find().ok()?
    }

    #[doc(hidden)]
    #[deprecated(note = "use `add_source` or `remove_source`")]
    pub fn set_source(&mut self, zone: &str, source: &str, member: bool) -> io::Result<()> {
        if member {
            self.add_source(zone, source)
        } else {
            self.remove_source(zone, source)
        }
    }
}

impl Edit {
    #[doc(hidden)]
    #[deprecated(note = "use `ensure_first` or `ensure_last`")]
    pub fn ensure(&mut self, rule: &str, first: bool) {
        if first {
            self.ensure_first(rule);
        } else {
            self.ensure_last(rule);
        }
    }
}

impl Batch {
    #[doc(hidden)]
    #[deprecated(note = "use `create_elements` or `ensure_elements`")]
    pub fn add_elements(&mut self, table: Table, set: &str, elements: &[Element], exclusive: bool) {
        if exclusive {
            self.create_elements(table, set, elements);
        } else {
            self.ensure_elements(table, set, elements);
        }
    }
}

impl Rule {
    #[doc(hidden)]
    #[deprecated(note = "use `equals` or `differs`")]
    #[must_use]
    pub fn is(self, field: Field, equal: bool, value: &[u8]) -> Rule {
        if equal {
            self.equals(field, value)
        } else {
            self.differs(field, value)
        }
    }

    #[doc(hidden)]
    #[deprecated(note = "use `inside` or `outside`")]
    #[must_use]
    pub fn within(self, field: Field, inside: bool, network: IpNetwork) -> Rule {
        if inside {
            self.inside(field, network)
        } else {
            self.outside(field, network)
        }
    }

    #[doc(hidden)]
    #[deprecated(note = "use `member_of` or `not_member_of`")]
    #[must_use]
    pub fn in_set(self, fields: &[Field], member: bool, set: &str) -> Rule {
        if member {
            self.member_of(fields, set)
        } else {
            self.not_member_of(fields, set)
        }
    }
}
