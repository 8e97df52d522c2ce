//! Input of up to 16 MiB and 128 levels is served within caps on memory and CPU time. More is refused.

use std::net::Ipv4Addr;

use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Call, Failure, Node};
use serde_json::{Value, json};

const MIB: usize = 1 << 20;
const LARGEST: usize = 16 * MIB;
const DEEPEST: usize = 128;

/// Linear work takes a second or two. Quadratic work on 16 MiB would take hours.
const CPU_SECONDS: usize = 30;
/// Address space, for a refusal and for the largest input.
const LITTLE_MEMORY: usize = 96 * MIB;
const MUCH_MEMORY: usize = 64 * LARGEST;

/// The bytes of memory that a byte of the costliest input may take. That input is all tiny
/// objects, each of which becomes a node of a tree.
const COSTLIEST: usize = 135;

/// A placeholder in a config, which [`spliced`] replaces with a large text.
const BULK: &str = "BULK";

/// The JSON value that holds the items of a filled config.
#[derive(Clone, Copy)]
enum Container {
    Array,
    Object,
    String,
}

impl Container {
    fn around(self, items: &str) -> String {
        match self {
            Self::Array => format!("[{items}]"),
            Self::Object => format!("{{{items}}}"),
            Self::String => format!("\"{items}\""),
        }
    }
}

/// A call to a plugin that may use `memory` bytes of address space and [`CPU_SECONDS`].
fn capped(node: &Node, plugin: &str, verb: &str, memory: usize) -> Call {
    let caps = [
        "prlimit".into(),
        format!("--as={memory}"),
        format!("--cpu={CPU_SECONDS}"),
        "--core=0".into(),
    ];
    node.plugin(plugin)
        .pod(&node.pod("pod"))
        .env("CNI_COMMAND", verb)
        .wrapped(&caps)
}

fn host_local() -> Value {
    json!({"type": "host-local", "ipam": lists::host_local(V4)})
}

/// The config with `bulk` in the place of [`BULK`].
fn spliced(config: &Value, bulk: &str) -> String {
    lists::single(config.clone())
        .at_version("1.1.0")
        .to_string()
        .replacen(&format!("{BULK:?}"), bulk, 1)
}

/// The config at exactly `size` bytes, with as many items as fit in the place of [`BULK`].
fn filled(
    size: usize,
    config: &Value,
    container: Container,
    item: impl Fn(u32) -> String,
) -> String {
    let room = size - spliced(config, &container.around("")).len();
    let mut items = String::new();
    for next in (0..).map(item) {
        if items.len() + next.len() > room {
            break;
        }
        items += &next;
        items.push(',');
    }
    items.pop();
    let padding = " ".repeat(room - items.len());
    let input = spliced(config, &container.around(&(items + &padding)));
    assert_eq!(input.len(), size, "the config has no placeholder");
    input
}

fn add(plugin: &str, memory: usize, input: String) -> Result<Value, Failure> {
    capped(&Node::boot(), plugin, "ADD", memory)
        .stdin(input)
        .run()
        .outcome()
}

/// Runs an ADD whose config is filled with a list of items.
fn add_listing(config: Value, item: impl Fn(u32) -> String) -> Result<Value, Failure> {
    let input = filled(LARGEST, &config, Container::Array, item);
    add(config["type"].as_str().unwrap(), MUCH_MEMORY, input)
}

/// The address at `index` in 10.0.0.0/8.
fn address(index: u32) -> Ipv4Addr {
    let first = Ipv4Addr::new(10, 0, 0, 0);
    Ipv4Addr::from_bits(first.to_bits() + index)
}

fn with_unknown_key() -> Value {
    host_local().with(json!({"unknown": BULK}))
}

/// A config that is `levels` deep in all.
fn nested(levels: usize) -> String {
    let arrays = "[".repeat(levels - 1) + &"]".repeat(levels - 1);
    spliced(&with_unknown_key(), &arrays)
}

#[track_caller]
fn assert_gives(outcome: Result<Value, Failure>, address: &str) {
    assert_eq!(outcome.unwrap()["ips"][0]["address"], address);
}

#[test]
fn the_largest_input_is_served_and_one_byte_more_is_refused() {
    let largest = filled(LARGEST, &with_unknown_key(), Container::String, |_| {
        "\\u00e9".repeat(100)
    });
    assert_eq!(largest.len(), LARGEST);
    assert_gives(
        add("host-local", MUCH_MEMORY, largest.clone()),
        "10.1.0.2/24",
    );
    add("host-local", LITTLE_MEMORY, largest + " ")
        .unwrap_err()
        .assert_is(6, "16 MiB");
}

#[test]
fn every_plugin_refuses_endless_input() {
    let node = Node::boot();
    for plugin in lists::PLUGINS {
        let script = format!(
            "ulimit -v {}; ulimit -t {CPU_SECONDS}; exec $0 </dev/zero",
            LITTLE_MEMORY / 1024
        );
        let call = capped(&node, plugin, "ADD", LITTLE_MEMORY).wrapped(&["sh", "-c", &script]);
        call.run().outcome().unwrap_err().assert_is(6, "16 MiB");
    }
}

#[test]
fn the_deepest_input_is_served_and_deeper_is_refused() {
    assert_gives(
        add("host-local", LITTLE_MEMORY, nested(DEEPEST)),
        "10.1.0.2/24",
    );
    for levels in [DEEPEST + 1, LARGEST / 3] {
        add("host-local", LITTLE_MEMORY, nested(levels))
            .unwrap_err()
            .assert_is(6, "128 levels");
    }
}

#[test]
fn millions_of_numbers_fit_the_caps() {
    assert_gives(
        add_listing(with_unknown_key(), |_| "0".into()),
        "10.1.0.2/24",
    );
}

#[test]
fn the_costliest_json_takes_memory_in_step_with_its_size() {
    let tower = "{\"\":".repeat(100) + "0" + &"}".repeat(100);
    for size in [MIB, 4 * MIB] {
        let input = filled(size, &with_unknown_key(), Container::Array, |_| {
            tower.clone()
        });
        assert_gives(
            add("host-local", LITTLE_MEMORY + COSTLIEST * size, input),
            "10.1.0.2/24",
        );
    }
}

#[test]
fn a_million_keys_fit_the_caps() {
    let config = host_local().with(json!({"runtimeConfig": BULK}));
    let input = filled(LARGEST, &config, Container::Object, |index| {
        format!("\"k{index}\":0")
    });
    assert_gives(add("host-local", MUCH_MEMORY, input), "10.1.0.2/24");
}

#[test]
fn a_set_of_very_many_ranges_fits_the_caps() {
    let config = host_local().with(json!({"ipam": {"ranges": [BULK]}}));
    let range = |index| format!(r#"{{"subnet":"{}/30"}}"#, address(4 * index));
    assert_gives(add_listing(config, range), "10.0.0.2/30");
}

#[test]
fn very_many_range_sets_are_refused() {
    let config = host_local().with(json!({"ipam": {"ranges": BULK}}));
    let set = |index| format!(r#"[{{"subnet":"{}/30"}}]"#, address(4 * index));
    add_listing(config, set)
        .unwrap_err()
        .assert_is(7, "range sets");
}

#[test]
fn very_many_static_addresses_fit_the_caps() {
    let config = json!({"type": "static", "ipam": {"addresses": BULK}});
    let entry = |index| format!(r#"{{"address":"{}/8"}}"#, address(index + 2));
    let input = filled(4 * MIB, &config, Container::Array, entry);
    assert_gives(
        add("static", LITTLE_MEMORY + COSTLIEST * 4 * MIB, input),
        "10.0.0.2/8",
    );
}

#[test]
fn very_many_mappings_of_one_port_fit_the_caps() {
    let previous = json!({"ips": [{"address": "10.1.0.2/24"}]});
    let config =
        json!({"type": "portmap", "prevResult": previous, "runtimeConfig": {"portMappings": BULK}});
    let mapping = |index| {
        format!(
            r#"{{"hostPort":80,"containerPort":80,"hostIP":"{}"}}"#,
            address(index)
        )
    };
    assert_gives(add_listing(config, mapping), "10.1.0.2/24");
}

#[test]
fn very_many_valid_attachments_fit_the_caps() {
    let node = Node::boot();
    let network = node.network(lists::of([host_local()]));
    for name in ["c7", "unlisted"] {
        network.add(&node.pod(name)).unwrap();
    }
    let config = host_local().with(json!({"cni.dev/valid-attachments": BULK}));
    let input = filled(LARGEST, &config, Container::Array, |index| {
        format!(r#"{{"containerID":"c{index}","ifname":"eth0"}}"#)
    });
    capped(&node, "host-local", "GC", MUCH_MEMORY)
        .stdin(input)
        .run()
        .success();
    assert_eq!(node.leases("testnet"), [Ipv4Addr::new(10, 1, 0, 2)]);
}
