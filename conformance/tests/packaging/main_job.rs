//! The job that every installed copy must do: network two pods and a host port.

use std::path::Path;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::{Node, lists};
use serde_json::Value;

/// Two pods of this list talk, a host port answers the outside, and DEL leaves nothing.
pub fn run_list(node: &Node, plugins: &Path, list: Value) {
    let outside = node.outside();
    let network = node.network(list).with_path(&[plugins]);
    let web = node.pod("web").publish(Tcp, 8080, 80);
    let client = node.pod("client");
    let addresses = network.add(&web).unwrap().addresses();
    network.add(&client).unwrap();
    web.serve(Tcp, 80);

    assert!(!addresses.is_empty());
    for address in addresses {
        assert_eq!(client.ask(Tcp, address, 80).unwrap().server, "web");
        let published = if address.is_ipv4() {
            Node::V4
        } else {
            Node::V6
        };
        assert_eq!(outside.ask(Tcp, published, 8080).unwrap().server, "web");
    }
    for pod in [&web, &client] {
        network.check(pod).unwrap();
        network.del(pod).unwrap();
    }
    node.assert_clean();
}

/// Runs a plain bridged list with the plugins in this directory.
pub fn run(node: &Node, plugins: &Path) {
    run_list(node, plugins, lists::bridged("10.1.0.0/24"));
}

/// Installs the plugins with this `cleat` first.
pub fn run_with_command(node: &Node, cleat: &Path) {
    let plugins = node.directory("installed");
    node.command(cleat)
        .arg("install")
        .arg(&plugins)
        .run()
        .success();
    run(node, &plugins);
}
