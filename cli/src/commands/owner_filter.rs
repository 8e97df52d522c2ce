//! The options `--pod` and `--container`.

#[derive(clap::Args)]
pub struct OwnerFilter {
    /// Only pods whose namespace/name contains this
    #[arg(long, value_name = "TEXT")]
    pod: Option<String>,
    /// Only containers whose ID starts with this
    #[arg(long, value_name = "ID")]
    container: Option<String>,
}

impl OwnerFilter {
    pub fn is_set(&self) -> bool {
        self.pod.is_some() || self.container.is_some()
    }

    pub fn passes(&self, pod: Option<&str>, container: &str) -> bool {
        let pod_passes = match &self.pod {
            Some(part) => pod.is_some_and(|pod| pod.contains(part)),
            None => true,
        };
        let container_passes = match &self.container {
            Some(start) => container.starts_with(start),
            None => true,
        };
        pod_passes && container_passes
    }
}
