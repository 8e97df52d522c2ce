//! PCI cards, which the kernel gives back to the node when their pod dies.

use cleat_conformance::cards::{INTEL, Machine, USERSPACE_DEVICE, VIRTIO};
use cleat_conformance::guest::in_guest;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Network, ip};
use serde_json::{Value, json};

use super::site::{DUAL, host_device, misuse, state_of};

fn network(machine: &Machine, keys: Value) -> Network {
    let plugin = host_device().with(json!({"device": null})).with(keys);
    machine.network(lists::of([plugin]))
}

#[track_caller]
fn assert_clean(machine: &Machine) {
    let mut leftovers = machine.leftovers();
    // Its module makes this in the first namespace, if another test has that loaded.
    leftovers.retain(|name| name != "dummy0");
    assert_eq!(leftovers, [""; 0]);
}

#[test]
fn a_card_is_chosen_by_its_place_on_the_bus() {
    in_guest(|| {
        let machine = Machine::boot(DUAL);
        let pod = machine.pod("pod").with_ifname("net1");
        let rival = machine.pod("rival");

        // This card takes seconds to find its carrier.
        let keys = json!({"kernelpath": INTEL.sysfs_path(), "ipam": lists::host_local(DUAL)});
        let by_path = network(&machine, keys);
        let result = by_path.add(&pod).unwrap();
        assert_eq!(result["interfaces"][0]["mac"], INTEL.mac());
        pod.assert_reaches("fd00:2::1", 80, &machine.router);
        by_path.del(&pod).unwrap();

        let by_id = network(&machine, json!({"capabilities": {"deviceID": true}}));
        let given = pod.with_capability("deviceID", VIRTIO.pci_address().into());
        by_id.add(&given).unwrap();
        let by_address = network(&machine, json!({"pciBusID": VIRTIO.pci_address()}));
        let refusal = by_address.add(&rival).unwrap_err();
        refusal.assert_is(100, "held by container pod");
        pod.assert_reaches("10.2.0.1", 80, &machine.router);
        // Only its permanent address is left to know it by.
        misuse(&pod);
        pod.run("ip link set net1 down");
        pod.run("ip link set net1 name data0 alias mine");
        by_id.del(&given).unwrap();
        assert_eq!(machine.link(VIRTIO.name)["address"], VIRTIO.mac());

        let userspace = network(&machine, json!({"pciBusID": USERSPACE_DEVICE}));
        assert_eq!(userspace.add(&pod).unwrap().addresses(), [ip("10.2.0.2")]);
        userspace.del(&pod).unwrap();
        assert_clean(&machine);
    });
}

#[test]
fn a_dead_pods_card_is_restored_by_the_next_add_by_del_and_by_gc() {
    in_guest(|| {
        let machine = Machine::boot(DUAL);
        let name = VIRTIO.name;
        machine.run(&format!("ip link set {name} up mtu 1400 alias rack-4"));
        let before = state_of(&machine, name);
        let by_name = network(&machine, json!({"device": name}));
        let start = |network: &Network, id: &str, ifname: &str| {
            let pod = machine.pod(id).with_ifname(ifname);
            network.add(&pod).unwrap();
            pod
        };

        let first = start(&by_name, "first", "net1");
        misuse(&first);
        first.vanish();
        // The node has a link of this name, so the card comes back as devN.
        let second = start(&by_name, "second", INTEL.name);
        assert_eq!(second.link(INTEL.name)["address"], VIRTIO.mac());
        second.assert_reaches("10.2.0.1", 80, &machine.router);
        misuse(&second);
        second.vanish();
        by_name.del(&second).unwrap();
        assert_eq!(state_of(&machine, name), before);

        let third = start(&by_name, "third", "net1");
        third.run("ip link set net1 alias mine");
        third.vanish();
        assert_eq!(machine.await_card(&VIRTIO), "net1");
        machine.cleat(["gc"]).run().success();
        assert_eq!(state_of(&machine, name), before);

        // The reference leaves no record, and only the name can be restored.
        let without_ipam = json!({"device": name, "ipam": null});
        let by_bus = json!({"pciBusID": VIRTIO.pci_address(), "ipam": null});
        for keys in [without_ipam, by_bus] {
            let ours = network(&machine, keys);
            start(&ours.with_reference(), "theirs", "net2").vanish();
            let heir = start(&ours, "heir", "net1");
            ours.del(&heir).unwrap();
            assert_eq!(machine.await_card(&VIRTIO), name);
        }
        let last = start(&by_name.with_reference(), "last", "net2");
        last.vanish();
        assert_eq!(machine.await_card(&VIRTIO), "net2");
        by_name.del(&last).unwrap();
        assert_eq!(machine.await_card(&VIRTIO), name);
        assert_clean(&machine);
    });
}
