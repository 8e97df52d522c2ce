//! The lists and callers of one node.

use cleat_conformance::configs::{SMALL, sized};
use cleat_conformance::lists::Patch;
use cleat_conformance::scene::Scene;
use serde_json::json;

use super::mix::Mix;
use super::operation::{BootId, Maker, SUBNET_CHOICES};

/// One list, as each of the two callers runs it.
struct Callers {
    real: Scene,
    other: Scene,
}

impl Callers {
    fn of(scene: Scene) -> Self {
        Self {
            other: scene.with_other_boot_id(),
            real: scene,
        }
    }

    fn with(&self, boot_id: BootId) -> &Scene {
        match boot_id {
            BootId::Real => &self.real,
            BootId::Other => &self.other,
        }
    }
}

pub struct Runtimes {
    bridge: Callers,
    vendor: Callers,
}

impl Runtimes {
    /// Boots the node, and moves the thread into it.
    pub fn new(mix: &Mix) -> Self {
        let bridge = Scene::small(&mix.subnets(0));
        let bridge = bridge.with_network(bridge.network.with_cache_on_disk());
        bridge.use_backend(mix.backend);
        let vendor = bridge.with_vendor(mix.vendor, &mix.subnets(SUBNET_CHOICES), SMALL);
        let list = vendor.network.list().clone();
        let vendor = vendor.with_list(list.with(json!({"name": network_of(Maker::Vendor)})));
        Self {
            bridge: Callers::of(bridge),
            vendor: Callers::of(vendor),
        }
    }

    /// The bridge's list, with the real boot ID.
    pub fn usual(&self) -> &Scene {
        &self.bridge.real
    }

    pub fn for_add(&self, maker: Maker, boot_id: BootId) -> Scene {
        match maker {
            Maker::Reference => self.usual().with_reference(),
            Maker::Cleat | Maker::Vendor => self.for_del(maker, boot_id).clone(),
        }
    }

    pub fn for_del(&self, maker: Maker, boot_id: BootId) -> &Scene {
        match maker {
            Maker::Vendor => self.vendor.with(boot_id),
            Maker::Cleat | Maker::Reference => self.bridge.with(boot_id),
        }
    }

    pub fn change_subnets(&mut self, subnets: &str) {
        self.bridge = Callers::of(self.usual().with_list(sized(subnets, SMALL)));
    }
}

/// The name of the network that a maker's pods are on.
pub fn network_of(maker: Maker) -> &'static str {
    match maker {
        Maker::Vendor => "vendor",
        Maker::Cleat | Maker::Reference => "testnet",
    }
}
