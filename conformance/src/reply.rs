//! What a program printed, and what a runtime makes of it.

use std::fmt;
use std::process::ExitStatus;

use serde_json::Value;

/// How a program ended.
#[derive(Clone, Debug)]
pub struct Reply {
    pub program: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Reply {
    /// Asserts that the program exited with 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(
            self.status.success(),
            "{} ended with {}\n{}{}",
            self.program,
            self.status,
            self.stdout,
            self.stderr
        );
        self
    }

    /// The output as JSON, or null if there is none.
    #[track_caller]
    pub fn json(&self) -> Value {
        if self.stdout.trim().is_empty() {
            return Value::Null;
        }
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// Reads the reply as a runtime does: a result (null if there is none), or an error.
    #[track_caller]
    pub fn outcome(&self) -> Result<Value, Failure> {
        if self.status.success() {
            return Ok(self.json());
        }
        let error: Value = serde_json::from_str(&self.stdout).unwrap_or_default();
        let parts: Vec<_> = ["msg", "details"]
            .iter()
            .filter_map(|key| error[key].as_str())
            .collect();
        let message = if parts.is_empty() {
            format!("{self:?}")
        } else {
            parts.join("; ")
        };
        Err(Failure {
            plugin: self.program.clone(),
            code: error["code"].as_u64().unwrap_or(0),
            message,
        })
    }
}

/// A failed call to a plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub plugin: String,
    /// 0 if the plugin gave no error object: it was missing, crashed or was killed.
    pub code: u64,
    /// The error's `msg` and `details`.
    pub message: String,
}

impl Failure {
    /// Asserts the code, and that the message contains `text`.
    #[track_caller]
    pub fn assert_is(&self, code: u64, text: &str) {
        assert!(
            self.code == code && self.message.contains(text),
            "wanted code {code} and {text:?}: {self}"
        );
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} failed with code {}: {}",
            self.plugin, self.code, self.message
        )
    }
}
