//! A container image made from the machine's static busybox, so that no registry is needed.

use std::path::Path;

use cleat_conformance::{Node, paths};
use serde_json::json;

pub const NAME: &str = "localhost/busybox:test";
/// Answers each request with the container's host name and the caller's address.
pub const WEB_SERVER: [&str; 6] = ["/bin/busybox", "httpd", "-f", "-p0.0.0.0:80", "-h", "/www"];

/// A server for both families gets the caller's address in brackets.
const WHO: &str = "#!/bin/busybox sh\necho\necho \"$(hostname) $REMOTE_ADDR\" | tr -d []\n";

/// Writes the image as a docker-archive, and returns its path. By default it only sleeps.
pub fn archive(node: &Node) -> String {
    let dir = node.directory("image").display().to_string();
    node.write(format!("{dir}/root/www/cgi-bin/who"), WHO);
    node.run(&format!("chmod 755 {dir}/root/www/cgi-bin/who"));
    node.run(&format!(
        "install -D {} {dir}/root/bin/busybox",
        paths::tool("busybox").display()
    ));
    node.run(&format!("tar -C {dir}/root -cf {dir}/layer.tar ."));

    let digest = node.run(&format!("sha256sum {dir}/layer.tar"));
    let config = json!({
        "architecture": node.run("dpkg --print-architecture").trim(), "os": "linux",
        "config": {"Cmd": ["/bin/busybox", "sleep", "3600"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [NAME], "Layers": ["layer.tar"]}]);
    node.write(Path::new(&dir).join("config.json"), &config.to_string());
    node.write(Path::new(&dir).join("manifest.json"), &manifest.to_string());
    node.run(&format!(
        "tar -C {dir} -cf {dir}/image.tar layer.tar config.json manifest.json"
    ));
    format!("{dir}/image.tar")
}
