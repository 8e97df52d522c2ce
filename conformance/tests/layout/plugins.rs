//! The rule that no plugin imports another.

use crate::imports::{File, Import};

/// The directories under plugins/src in which every module is a plugin.
pub const KINDS: [&str; 3] = ["interface", "ipam", "chained"];

pub fn importing_another(imports: &[Import]) -> Vec<String> {
    let mut faults = Vec::new();
    for import in imports {
        if let Some(importer) = plugin_of(&import.from)
            && let Some(imported) = plugin_of(&import.to)
            && importer != imported
        {
            faults.push(format!("{import}: move what two plugins share out of both"));
        }
    }
    faults
}

fn plugin_of(file: &File) -> Option<&str> {
    let [crate_name, kind, plugin, ..] = file.module.as_slice() else {
        return None;
    };
    if crate_name == "plugins" && KINDS.contains(&kind.as_str()) {
        Some(plugin)
    } else {
        None
    }
}
