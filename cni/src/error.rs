//! Errors as the runtime receives them: a code and one message.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::path::Path;

use serde_json::{Value, json};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error code. Those below 100 are the specification's; a delegate's pass through unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u32);

impl Code {
    /// The config's `cniVersion` is unknown, or too old for the call.
    pub const VERSION: Code = Code(1);
    /// A `CNI_*` variable is missing or invalid.
    pub const ENVIRONMENT: Code = Code(4);
    /// A file, the kernel or another program failed.
    pub const IO: Code = Code(5);
    /// The input cannot be decoded.
    pub const UNDECODABLE: Code = Code(6);
    /// The config is invalid.
    pub const CONFIG: Code = Code(7);
    /// `CNI_NETNS` is the node's own namespace.
    pub const OWN_NAMESPACE: Code = Code(8);
    /// The same call may succeed later.
    pub const TRY_AGAIN: Code = Code(11);
    /// STATUS found that an ADD would fail.
    pub const NOT_READY: Code = Code(50);
    /// Something that the call needs is held by a live owner.
    pub const CONFLICT: Code = Code(100);
    /// A range set has no free address.
    pub const RANGE_FULL: Code = Code(101);
    /// CHECK found the node different from the result.
    pub const MISMATCH: Code = Code(102);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub code: Code,
    pub message: String,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Error {
        Error {
            code,
            message: message.into(),
        }
    }

    /// An invalid value at the config's `key`. The problem gives the cause and the remedy.
    pub fn config(key: &str, problem: impl Display) -> Error {
        Error::new(Code::CONFIG, format!("{key}: {problem}"))
    }

    pub fn conflict(message: impl Into<String>) -> Error {
        Error::new(Code::CONFLICT, message)
    }

    pub fn mismatch(difference: impl Display) -> Error {
        Error::new(
            Code::MISMATCH,
            format!("{difference}; run `cleat doctor`, or recreate the pod"),
        )
    }

    #[must_use]
    pub fn with_code(self, code: Code) -> Error {
        Error { code, ..self }
    }

    /// Puts what was being done, or read, in front of the message.
    #[must_use]
    pub fn within(self, subject: impl Display) -> Error {
        Error::new(self.code, format!("{subject}: {}", self.message))
    }

    /// The reply on standard output.
    pub fn to_json(&self, version: &str) -> Value {
        // containerd treats a DEL as successful if its error says "not found". A message can
        // quote another tool's output, so the words are replaced here.
        let message = self.message.replace("not found", "missing");
        json!({ "cniVersion": version, "code": self.code.0, "msg": message })
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        let code = match error.kind() {
            ErrorKind::TimedOut => Code::TRY_AGAIN,
            _ => Code::IO,
        };
        Error::new(code, error.to_string())
    }
}

/// Names the file that a failed operation was about.
pub trait IoContext<T> {
    /// Words the error as "cannot `action` `path`", with its cause and any known remedy.
    fn on(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn on(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|error| file_error(error, action, path))
    }
}

fn file_error(error: io::Error, action: &str, path: &Path) -> Error {
    let remedy = match error.kind() {
        ErrorKind::StorageFull => "; free some space there",
        ErrorKind::ReadOnlyFilesystem => "; mount it writable",
        ErrorKind::PermissionDenied => "; run as root",
        _ => "",
    };
    let cause = Error::from(error);
    let message = format!("cannot {action} {}: {cause}{remedy}", path.display());
    Error::new(cause.code, message)
}

/// The failures of work that goes on after an error.
#[derive(Debug, Default)]
pub struct Errors(Vec<Error>);

impl Errors {
    /// Returns the value of a success. The error of a failure is kept for [`Errors::finish`].
    pub fn note<T>(&mut self, result: Result<T, impl Into<Error>>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.0.push(error.into());
                None
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails if any error was noted, with all the messages under the first error's code.
    pub fn finish(self) -> Result<()> {
        let Some(first) = self.0.first() else {
            return Ok(());
        };
        let messages: Vec<&str> = self.0.iter().map(|error| error.message.as_str()).collect();
        Err(Error::new(first.code, messages.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_reply_holds_the_words_that_containerd_takes_for_success() {
        let reply = Error::new(Code::IO, "iptables: chain not found").to_json("1.0.0");
        assert_eq!(reply["msg"], "iptables: chain missing");
    }
}
