//! The virtual machine's PCI cards. They are on one LAN, which leads nowhere outside it.

use std::fs;
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::host::Host;
use crate::isolation::{host_in_this_network, isolated_host};
use crate::kernel::text;
use crate::lan::first_addresses;
use crate::node::Node;
use crate::protocol::Protocol::Tcp;
use crate::vm;
use crate::waiting::eventually;

pub struct Card {
    /// Its name on a [`Machine`].
    pub name: &'static str,
    model: &'static str,
    /// Its place on the bus, in hexadecimal.
    slot: &'static str,
}

pub const INTEL: Card = Card {
    name: "uplink-intel",
    model: "e1000",
    slot: "10",
};
pub const VIRTIO: Card = Card {
    name: "uplink-virtio",
    model: "virtio-net-pci",
    slot: "11",
};
const ROUTERS: Card = Card {
    name: "uplink-router",
    model: "virtio-net-pci",
    slot: "12",
};

/// A [`Machine`] binds this PCI device to `uio_pci_generic`. It is no network card, since every
/// node in the guest would see that one, and keep the reference's leases because of it.
pub const USERSPACE_DEVICE: &str = "0000:00:13.0";

impl Card {
    pub fn pci_address(&self) -> String {
        format!("0000:00:{}.0", self.slot)
    }

    pub fn sysfs_path(&self) -> String {
        format!("/sys/devices/pci0000:00/{}", self.pci_address())
    }

    pub fn mac(&self) -> String {
        format!("52:54:00:00:00:{}", self.slot)
    }
}

pub(crate) fn qemu_options() -> String {
    let mut options = String::from("-device pci-testdev,addr=13");
    for card in [INTEL, VIRTIO, ROUTERS] {
        let Card { model, slot, .. } = card;
        let mac = card.mac();
        options += &format!(
            " -netdev hubport,id=card{slot},hubid=0 \
              -device {model},netdev=card{slot},addr={slot},mac={mac},romfile="
        );
    }
    options
}

/// A node in the virtual machine's first namespace, to which the kernel gives a dead pod's card
/// back. One test has it at a time.
pub struct Machine {
    node: Node,
    /// It has the first address of each subnet, and answers on TCP port 80.
    pub router: Host,
    _turn: MutexGuard<'static, ()>,
}

impl Machine {
    /// Like [`Node::boot`]. The cards are down.
    pub fn boot(subnets: &str) -> Self {
        assert!(vm::is_guest(), "this would change the real machine's links");
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let node = Node::on(host_in_this_network("node"));
        node.move_thread_in();
        for card in [INTEL, VIRTIO, ROUTERS] {
            let name = await_link(&node, &card);
            node.run(&format!("ip link set {name} down"));
            node.run(&format!("ip link set {name} name {}", card.name));
        }
        let device = format!("/sys/bus/pci/devices/{USERSPACE_DEVICE}");
        fs::write(format!("{device}/driver_override"), "uio_pci_generic").unwrap();
        fs::write("/sys/bus/pci/drivers_probe", USERSPACE_DEVICE).unwrap();

        let router = isolated_host("router");
        let link = ROUTERS.name;
        node.run(&format!("ip link set {link} netns {} up", router.netns()));
        for address in first_addresses(subnets) {
            let flag = if address.contains(':') { "nodad" } else { "" };
            router.run(&format!("ip address add {address} dev {link} {flag}"));
        }
        router.serve(Tcp, 80);
        Self {
            node,
            router,
            _turn: turn,
        }
    }

    /// Waits until the card is on the node, and returns its name there.
    pub fn await_card(&self, card: &Card) -> String {
        await_link(&self.node, card)
    }
}

impl Deref for Machine {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

fn await_link(node: &Node, card: &Card) -> String {
    let mac = card.mac();
    let mut name = None;
    eventually("the card is on the node", || {
        let mut links = node.links().into_iter();
        let link = links.find(|link| link["address"] == *mac || link["permaddr"] == *mac);
        name = link.map(|link| text(&link["ifname"]));
        name.is_some()
    });
    name.unwrap_or_default()
}
