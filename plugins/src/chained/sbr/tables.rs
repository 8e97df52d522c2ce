//! Choosing the routing table of each address.

use std::collections::HashSet;
use std::net::IpAddr;

use cleat_cni::Result;
use cleat_net::Rtnl;
use cleat_net::rtnl::{Link, Route, RoutingRule};

const FIRST: u32 = 100;
/// The kernel's own tables: default, main and local.
const RESERVED: [u32; 3] = [253, 254, 255];

/// How the pod's tables are used.
pub struct Tables {
    rules: Vec<RoutingRule>,
    routes: Vec<Route>,
    taken: HashSet<u32>,
}

impl Tables {
    pub fn read(rtnl: &Rtnl) -> Result<Tables> {
        let rules = rtnl.routing_rules()?;
        let routes = rtnl.routes()?;
        let mut taken = HashSet::from(RESERVED);
        taken.extend(rules.iter().map(|rule| rule.table));
        taken.extend(routes.iter().map(|route| route.table));
        taken.extend(rtnl.vrfs()?.iter().map(|vrf| vrf.table));
        Ok(Tables {
            rules,
            routes,
            taken,
        })
    }

    /// The table that an earlier ADD gave the address, or else the first free one.
    pub fn choose(&mut self, source: IpAddr, link: &Link) -> u32 {
        for rule in &self.rules {
            if rule.source == Some(source) && self.serves_only(rule.table, source, link) {
                return rule.table;
            }
        }
        let mut table = FIRST;
        while !self.taken.insert(table) {
            table += 1;
        }
        table
    }

    fn serves_only(&self, table: u32, source: IpAddr, link: &Link) -> bool {
        let mut rules = self.rules.iter().filter(|rule| rule.table == table);
        let mut routes = self.routes.iter().filter(|route| route.table == table);
        // A route with several next hops is listed with no link.
        table >= FIRST
            && !RESERVED.contains(&table)
            && rules.all(|rule| rule.source == Some(source))
            && routes.all(|route| route.link == link.index || route.link == 0)
    }
}
