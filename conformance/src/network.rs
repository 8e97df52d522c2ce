//! Runs a conflist by libcni's rules.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::cache;
use crate::call::Call;
use crate::host::Host;
use crate::mounts::Overmount;
use crate::names::unique;
use crate::node::Node;
use crate::paths;
use crate::pod::Pod;
use crate::protocol::Protocol;
use crate::reply::Failure;
use crate::result::Added;

/// The results of ADDs, by container ID and interface name.
type Results = HashMap<(String, String), Value>;

/// A runtime for one list. Each `with_` method returns a changed runtime with the same cache of
/// results, as after an operator has edited the list or swapped the plugins.
#[derive(Clone)]
pub struct Network {
    node: Host,
    list: Value,
    dirs: Vec<PathBuf>,
    env: Vec<(String, String)>,
    wrapper: Vec<String>,
    overmount: Option<Overmount>,
    cache: Arc<Mutex<Results>>,
    has_cache_on_disk: bool,
    stderr: Arc<Mutex<String>>,
}

impl Network {
    pub(crate) fn new(node: &Host, list: Value, plugin_dir: &Path) -> Self {
        Self {
            node: node.clone(),
            list,
            dirs: vec![plugin_dir.into()],
            env: vec![],
            wrapper: vec![],
            overmount: None,
            cache: Arc::default(),
            has_cache_on_disk: false,
            stderr: Arc::default(),
        }
    }

    pub fn list(&self) -> &Value {
        &self.list
    }

    pub fn with_list(&self, list: Value) -> Self {
        Self {
            list,
            ..self.clone()
        }
    }

    /// The directories of `CNI_PATH`.
    pub fn path(&self) -> &[PathBuf] {
        &self.dirs
    }

    /// Replaces `CNI_PATH`.
    pub fn with_path(&self, dirs: &[impl AsRef<Path>]) -> Self {
        Self {
            dirs: dirs.iter().map(|dir| dir.as_ref().into()).collect(),
            ..self.clone()
        }
    }

    pub fn with_env(&self, name: &str, value: &str) -> Self {
        let mut network = self.clone();
        network.env.push((name.into(), value.into()));
        network
    }

    /// Keeps the results in /var/lib/cni/results too, as libcni does.
    pub fn with_cache_on_disk(&self) -> Self {
        Self {
            has_cache_on_disk: true,
            ..self.clone()
        }
    }

    /// Lets the plugins find the node's `iptables` and `nft`.
    pub fn with_tools(&self) -> Self {
        self.with_env("PATH", paths::TOOLS)
    }

    /// Puts `script` in the place of some of [`paths::FIREWALL_TOOLS`], and lets the plugins find
    /// the others. In the script, `$TOOL` is the name of the real program.
    pub fn with_script_for(&self, node: &Node, replaced: &[&str], script: &str) -> Self {
        for tool in replaced {
            assert!(paths::FIREWALL_TOOLS.contains(tool), "{tool} is unknown");
        }
        let directory = node.directory(&unique("tools"));
        for tool in paths::FIREWALL_TOOLS {
            let body = if replaced.contains(&tool) {
                script
            } else {
                r#"exec $TOOL "$@""#
            };
            node.script(&directory.join(tool), &format!("TOOL={tool}\n{body}"));
        }
        self.with_env("PATH", &directory.to_string_lossy())
    }

    /// Lets the plugins find a second copy of `iptables` and `nft`, such as a runtime brings along.
    pub fn with_own_tools(&self, node: &Node) -> Self {
        self.with_script_for(node, &[], "")
    }

    /// Runs the reference's plugins, with the tools that they need.
    pub fn with_reference(&self) -> Self {
        self.with_path(&[paths::reference_dir()]).with_tools()
    }

    /// Runs every plugin under another program, such as `["strace", "-f"]`.
    pub fn with_wrapper(&self, wrapper: &[impl AsRef<str>]) -> Self {
        Self {
            wrapper: wrapper.iter().map(|word| word.as_ref().into()).collect(),
            ..self.clone()
        }
    }

    /// Lets the plugins, and nothing else on the node, see `file` in place of `target`.
    pub fn with_mount(&self, file: &Path, target: impl AsRef<Path>) -> Self {
        Self {
            overmount: Some(Overmount::new(file, target.as_ref())),
            ..self.clone()
        }
    }

    /// Stops at the first error. Like libcni, it does not clean up: that is the caller's DEL.
    pub fn add(&self, pod: &Pod) -> Result<Added, Failure> {
        let mut result = None;
        for index in 0..self.plugins().len() {
            let call = self.step("ADD", index, pod, result.as_ref())?;
            result = Some(self.run(call)?);
        }
        let result = result.expect("the list has a plugin");
        self.results().insert(key(pod), result.clone());
        if self.has_cache_on_disk {
            cache::save(&self.node, &self.list, pod, &result);
        }
        Ok(Added::from(result))
    }

    /// An ADD that must succeed, after which the pod serves TCP on port 80.
    #[track_caller]
    pub fn start(&self, pod: &Pod) -> Added {
        let added = match self.add(pod) {
            Ok(added) => added,
            Err(failure) => panic!("{} does not start: {failure}", pod.name()),
        };
        pod.serve(Protocol::Tcp, 80);
        added
    }

    pub fn check(&self, pod: &Pod) -> Result<(), Failure> {
        let cached = self.cached(pod);
        for index in 0..self.plugins().len() {
            self.run(self.step("CHECK", index, pod, cached.as_ref())?)?;
        }
        Ok(())
    }

    /// Runs the list backwards and stops at the first error. `prevResult` comes from 0.4.0 on.
    pub fn del(&self, pod: &Pod) -> Result<(), Failure> {
        let version = self.list["cniVersion"].as_str().unwrap_or_default();
        let cached = if version >= "0.4.0" {
            self.cached(pod)
        } else {
            None
        };
        for index in (0..self.plugins().len()).rev() {
            self.run(self.step("DEL", index, pod, cached.as_ref())?)?;
        }
        self.forget(pod);
        Ok(())
    }

    /// Sends GC to every plugin, even after an error. Unlike libcni, it sends no DEL for cached
    /// attachments first, so that what is tested is the plugins' own work.
    pub fn gc(&self, valid: &[&Pod]) -> Result<(), Failure> {
        let valid = valid
            .iter()
            .map(|pod| json!({"containerID": pod.container_id, "ifname": pod.ifname}));
        self.gc_with(&json!({"cni.dev/valid-attachments": valid.collect::<Value>()}))
    }

    /// Sends a GC that lists only a container which does not exist. An empty list would spare the
    /// running pods.
    pub fn gc_everything(&self) -> Result<(), Failure> {
        let valid = json!([{"containerID": "no-such-container", "ifname": "eth0"}]);
        self.gc_with(&json!({"cni.dev/valid-attachments": valid}))
    }

    /// Sends GC with exactly these keys added to each plugin's config.
    pub fn gc_with(&self, keys: &Value) -> Result<(), Failure> {
        let mut first_failure = None;
        for index in 0..self.plugins().len() {
            let call = self.call("GC", index, keys.clone());
            if let Err(failure) = call.and_then(|call| self.run(call)) {
                first_failure.get_or_insert(failure);
            }
        }
        match first_failure {
            Some(failure) => Err(failure),
            None => Ok(()),
        }
    }

    pub fn status(&self) -> Result<(), Failure> {
        for index in 0..self.plugins().len() {
            self.run(self.call("STATUS", index, json!({}))?)?;
        }
        Ok(())
    }

    /// The result of the pod's last ADD, until its DEL.
    pub fn cached(&self, pod: &Pod) -> Option<Value> {
        self.results().get(&key(pod)).cloned()
    }

    /// Loses the pod's cached result, so that its DEL has no `prevResult`.
    pub fn forget(&self, pod: &Pod) {
        self.results().remove(&key(pod));
        if self.has_cache_on_disk {
            cache::remove(&self.node, &self.list, pod);
        }
    }

    /// Everything that the plugins have written to stderr.
    pub fn stderr(&self) -> String {
        self.stderr.lock().expect("no holder panics").clone()
    }

    /// The call to one plugin of the list, for a test that starts, wraps or kills it itself.
    pub fn step(
        &self,
        verb: &str,
        index: usize,
        pod: &Pod,
        previous: Option<&Value>,
    ) -> Result<Call, Failure> {
        let mut keys = json!({});
        if let Some(previous) = previous {
            keys["prevResult"] = previous.clone();
        }
        let declared = &self.plugins()[index]["capabilities"];
        let mut arguments = pod.capabilities.clone();
        arguments.retain(|name, _| declared[name] == true);
        if !arguments.is_empty() {
            keys["runtimeConfig"] = arguments.into();
        }
        Ok(self.call(verb, index, keys)?.pod(pod))
    }

    /// The call to one plugin of the list, with `keys` added to its config and no pod.
    pub fn call(&self, verb: &str, index: usize, keys: Value) -> Result<Call, Failure> {
        let mut config = self.plugins()[index]
            .as_object()
            .cloned()
            .expect("a plugin is an object");
        config.insert("name".into(), self.list["name"].clone());
        // libcni passes an empty version on when the list has none.
        let version = self.list["cniVersion"].as_str().unwrap_or_default();
        config.insert("cniVersion".into(), version.into());
        if let Value::Object(keys) = keys {
            config.extend(keys);
        }

        let program = self.find(config["type"].as_str().expect("a plugin has a type"))?;
        let cni_path = env::join_paths(&self.dirs).expect("no colon in a directory's name");
        let mut call = Call::new(&self.node, program)
            .env("CNI_PATH", cni_path)
            .wrapped(&self.wrapper)
            .request(verb, &config.into());
        for (name, value) in &self.env {
            call = call.env(name, value);
        }
        if let Some(overmount) = &self.overmount {
            call = call.with_mount(&overmount.file, &overmount.target);
        }
        Ok(call)
    }

    /// Runs a call, and keeps what it wrote to stderr.
    fn run(&self, call: Call) -> Result<Value, Failure> {
        let reply = call.run();
        self.stderr
            .lock()
            .expect("no holder panics")
            .push_str(&reply.stderr);
        reply.outcome()
    }

    fn find(&self, plugin: &str) -> Result<PathBuf, Failure> {
        let mut candidates = self.dirs.iter().map(|dir| dir.join(plugin));
        if let Some(path) = self
            .node
            .with_files(|| candidates.find(|path| path.is_file()))
        {
            return Ok(path);
        }
        Err(Failure {
            plugin: plugin.into(),
            code: 0,
            message: format!("failed to find plugin {plugin:?} in path {:?}", self.dirs),
        })
    }

    fn plugins(&self) -> &[Value] {
        self.list["plugins"].as_array().expect("a list has plugins")
    }

    fn results(&self) -> MutexGuard<'_, Results> {
        self.cache.lock().expect("no holder panics")
    }
}

fn key(pod: &Pod) -> (String, String) {
    (pod.container_id.clone(), pod.ifname.clone())
}
