//! What every plugin does with its environment and input, and how it reports an error.

use cleat_conformance::lists::{self, PLUGINS, Patch, V4};
use cleat_conformance::{Call, Failure, Node, Pod, ip};
use serde_json::{Value, json};

const LARGEST_INPUT: usize = 16 << 20;

fn config(plugin: &str) -> Value {
    lists::single(json!({"type": plugin, "ipam": lists::host_local(V4)}))
}

fn add(node: &Node, plugin: &str, pod: &Pod) -> Call {
    node.plugin(plugin).pod(pod).request("ADD", &config(plugin))
}

#[track_caller]
fn failure(call: Call) -> Failure {
    let reply = call.run();
    assert_eq!(reply.status.code(), Some(1), "{reply:?}");
    reply.outcome().unwrap_err()
}

/// Runs a spoiled ADD in every plugin, and expects the same error from each.
#[track_caller]
fn assert_all_refuse(node: &Node, code: u64, text: &str, spoil: impl Fn(Call, Value) -> Call) {
    let pod = node.pod("pod");
    for plugin in PLUGINS {
        failure(spoil(add(node, plugin, &pod), config(plugin))).assert_is(code, text);
    }
}

#[test]
fn without_a_command_a_plugin_names_itself_and_its_reference_level() {
    let node = Node::boot();
    for plugin in PLUGINS {
        let reply = node.plugin(plugin).without_env("CNI_PATH").run().success();
        let line = reply.stderr.lines().next().unwrap_or_default();
        assert_eq!(
            line,
            format!(
                "CNI {plugin} plugin v1.9.1+cleat.{}",
                env!("CARGO_PKG_VERSION")
            )
        );
        assert_eq!(reply.stdout, "");
    }
}

#[test]
fn an_unknown_command_is_code_4() {
    assert_all_refuse(&Node::boot(), 4, "RESTART", |call, _| {
        call.env("CNI_COMMAND", "RESTART")
    });
}

#[test]
fn a_missing_variable_is_code_4_and_is_named() {
    let node = Node::boot();
    for variable in ["CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"] {
        assert_all_refuse(&node, 4, variable, |call, _| call.without_env(variable));
        assert_all_refuse(&node, 4, variable, |call, _| call.env(variable, ""));
    }
}

#[test]
fn an_id_or_interface_name_that_the_spec_forbids_is_code_4() {
    let node = Node::boot();
    for id in ["../up", "-dash", "two words", "line\nbreak"] {
        assert_all_refuse(&node, 4, "CNI_CONTAINERID", |call, _| {
            call.env("CNI_CONTAINERID", id)
        });
    }
    for ifname in ["sixteen-letters-", "a/b", "a:b", "a b", ".", ".."] {
        assert_all_refuse(&node, 4, "CNI_IFNAME", |call, _| {
            call.env("CNI_IFNAME", ifname)
        });
    }
    node.assert_clean();
}

#[test]
fn undecodable_input_is_code_6() {
    let node = Node::boot();
    for input in [
        &b""[..],
        b"{",
        b"name: testnet",
        b"[]",
        b"{\"name\": \"a\"} trailing",
        b"\xff\xfe{}",
    ] {
        assert_all_refuse(&node, 6, "", |call, _| call.stdin(input));
    }
}

#[test]
fn a_missing_or_unsafe_network_name_is_code_7() {
    let node = Node::boot();
    for name in [Value::Null, json!(""), json!("../up"), json!("two words")] {
        assert_all_refuse(&node, 7, "name", |call, config| {
            call.request("ADD", &config.with(json!({"name": name})))
        });
    }
}

#[test]
fn an_unknown_version_is_code_1() {
    let node = Node::boot();
    for version in ["0.5.0", "1.2.0", "2.0.0"] {
        assert_all_refuse(&node, 1, version, |call, config| {
            call.request("ADD", &config.at_version(version))
        });
    }
}

#[test]
fn a_verb_that_is_newer_than_the_config_is_code_1() {
    let node = Node::boot();
    for (verb, version) in [("CHECK", "0.3.1"), ("GC", "1.0.0"), ("STATUS", "1.0.0")] {
        assert_all_refuse(&node, 1, verb, |call, config| {
            call.request(verb, &config.at_version(version))
        });
    }
}

#[test]
fn input_above_16_mib_is_refused() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let padded = |size: usize| {
        let mut input = config("host-local").to_string().into_bytes();
        input.resize(size, b' ');
        add(&node, "host-local", &pod).stdin(input)
    };
    failure(padded(LARGEST_INPUT + 1)).assert_is(6, "16 MiB");
    assert!(node.leases("testnet").is_empty());
    padded(LARGEST_INPUT).run().success();
}

#[test]
fn endless_input_is_refused_without_being_read() {
    let node = Node::boot();
    let call =
        add(&node, "bridge", &node.pod("pod")).wrapped(&["sh", "-c", "exec \"$0\" </dev/zero"]);
    failure(call).assert_is(6, "16 MiB");
}

/// The config's text, with arrays under an unknown key that make it `levels` deep in all.
fn nested(config: Value, levels: usize) -> String {
    let arrays = "[".repeat(levels - 1) + &"]".repeat(levels - 1);
    let text = config.with(json!({"unknown": "ARRAYS"})).to_string();
    text.replace("\"ARRAYS\"", &arrays)
}

#[test]
fn input_deeper_than_128_levels_is_refused() {
    let node = Node::boot();

    for levels in [129, 100_000] {
        assert_all_refuse(&node, 6, "128 levels", |call, config| {
            call.stdin(nested(config, levels))
        });
    }
    add(&node, "host-local", &node.pod("pod"))
        .stdin(nested(config("host-local"), 127))
        .run()
        .success();
}

#[test]
fn an_invalid_value_is_code_7_with_the_path_of_its_key() {
    let node = Node::boot();
    let pod = node.pod("pod");
    for (patch, path) in [
        (json!({"mtu": "large"}), "mtu"),
        (json!({"mtu": -1}), "mtu"),
        (json!({"isGateway": "yes"}), "isGateway"),
        (
            json!({"ipam": {"ranges": [[{"subnet": V4}], [{"subnet": "10.2.0.0"}]]}}),
            "ipam.ranges[1][0].subnet",
        ),
        (
            json!({"ipam": {"routes": [{"dst": "0.0.0.0/0", "gw": "router"}]}}),
            "ipam.routes[0].gw",
        ),
    ] {
        let config = config("bridge").with(patch);
        let call = node.plugin("bridge").pod(&pod).request("ADD", &config);
        failure(call).assert_is(7, path);
    }
    node.assert_clean();
}

#[test]
fn an_error_is_one_json_object_in_the_version_of_the_config() {
    let node = Node::boot();
    let config = config("host-local")
        .at_version("0.4.0")
        .with(json!({"ipam": {"ranges": []}}));
    let error = node
        .plugin("host-local")
        .pod(&node.pod("pod"))
        .request("ADD", &config)
        .run()
        .json();
    assert_eq!(error["cniVersion"], "0.4.0");
    assert_eq!(error["code"], 7);
    assert!(
        error["msg"].as_str().is_some_and(|text| !text.is_empty()),
        "{error}"
    );
}

#[test]
fn keys_match_in_any_letter_case() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let config = json!({
        "CNIVERSION": "1.0.0", "Name": "testnet", "Type": "bridge", "BRIDGE": "upper0", "isgateway": true,
        "MTU": 1400, "IPAM": {"TYPE": "host-local", "Ranges": [[{"SubNet": V4, "RANGESTART": "10.1.0.7"}]]},
    });
    let result = node
        .plugin("bridge")
        .pod(&pod)
        .request("ADD", &config)
        .run()
        .success()
        .json();
    assert_eq!(result["ips"][0]["address"], "10.1.0.7/24");
    assert_eq!(node.addresses("upper0"), ["10.1.0.1/24"]);
    assert_eq!(pod.link("eth0")["mtu"], 1400);
}

#[test]
fn null_means_absent_and_unknown_keys_pass() {
    let node = Node::boot();
    let config = json!({
        "cniVersion": "1.0.0", "name": "testnet", "type": "bridge", "bridge": null, "mtu": null, "isGateway": null,
        "dns": null, "args": null, "prevResult": null, "runtimeConfig": {"mac": null}, "addIf": {"any": [1, null]},
        "ipam": {"type": "host-local", "routes": null, "ranges": [[{"subnet": V4, "gateway": null, "note": 1}]]},
    });
    let result = node
        .plugin("bridge")
        .pod(&node.pod("pod"))
        .request("ADD", &config)
        .run()
        .success()
        .json();
    assert_eq!(result["interfaces"][0]["name"], "cni0");
    assert_eq!(result["ips"][0]["gateway"], "10.1.0.1");
}

#[test]
fn unknown_cni_args_need_ignore_unknown() {
    let node = Node::boot();
    let pod = node.pod("pod");
    for (args, text) in [
        ("COLOUR=red", "COLOUR"),
        ("IgnoreUnknown=0;COLOUR=red", "COLOUR"),
        ("no-pair", "no-pair"),
    ] {
        failure(add(&node, "host-local", &pod.with_args(args))).assert_is(4, text);
    }
    let ignoring = pod.with_args("IgnoreUnknown=true;COLOUR=red;IP=10.1.0.9;ip=theirs");
    add(&node, "host-local", &ignoring).run().success();
    assert_eq!(node.leases("testnet"), [ip("10.1.0.9")]);
}

#[test]
fn the_nodes_own_namespace_is_refused_before_anything_changes() {
    let node = Node::boot();
    let itself = Pod::new(node.at("itself", node.netns()));
    for plugin in ["bridge", "ptp", "loopback"] {
        failure(add(&node, plugin, &itself)).assert_is(8, "");
    }
    assert_eq!(node.links().len(), 1);
    node.assert_clean();
}

#[test]
fn del_in_the_nodes_own_namespace_spares_the_nodes_links() {
    let node = Node::boot();
    let outside = node.outside();
    let itself = Pod::new(node.at("itself", node.netns())).with_ifname("uplink");
    for plugin in ["bridge", "ptp", "loopback"] {
        failure(add(&node, plugin, &itself).env("CNI_COMMAND", "DEL")).assert_is(8, "");
    }
    assert!(outside.pings(Node::V4));
    assert!(node.has_flag("lo", "UP"));
}

#[test]
fn cni_netns_override_allows_the_nodes_own_namespace() {
    let node = Node::boot();
    let itself = Pod::new(node.at("itself", node.netns()));
    for value in ["1", "true"] {
        node.run("ip link set lo down");
        add(&node, "loopback", &itself)
            .env("CNI_NETNS_OVERRIDE", value)
            .run()
            .success();
        assert!(node.has_flag("lo", "UP"));
    }
}

#[test]
fn add_into_something_that_is_no_network_namespace_names_it() {
    let node = Node::boot();
    let pod = node.pod("pod");
    node.write("/run/netns/plain", "");
    for path in ["/run/netns/absent", "/run/netns/plain", "/proc/self/ns/uts"] {
        let failure = failure(add(&node, "bridge", &pod.with_netns(path)));
        assert!(
            failure.code != 0 && failure.message.contains(path),
            "{failure}"
        );
    }
    node.assert_clean();
}
