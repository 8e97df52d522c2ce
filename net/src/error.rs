//! Errors that name what was asked of the kernel and keep its error number.

use std::fmt::{self, Display};
use std::io;

use nix::errno::Errno;

#[derive(Debug)]
struct Failure {
    errno: Option<Errno>,
    message: String,
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// The kernel's refusal, with its own explanation if it gave one.
pub(crate) fn refusal(errno: Errno, explanation: Option<String>) -> io::Error {
    let explanation = explanation
        .map(|text| format!(" ({text})"))
        .unwrap_or_default();
    let remedy = if errno == Errno::EPERM {
        "; run as root"
    } else {
        ""
    };
    io::Error::other(Failure {
        errno: Some(errno),
        message: format!("{}{explanation}{remedy}", errno.desc()),
    })
}

/// The error number behind an error from this crate or from a system call.
pub fn errno(error: &io::Error) -> Option<Errno> {
    let wrapped = || error.get_ref()?.downcast_ref::<Failure>()?.errno;
    error.raw_os_error().map(Errno::from_raw).or_else(wrapped)
}

pub(crate) trait Doing<T> {
    /// Says what was being done, as in "cannot {action}".
    fn doing(self, action: fmt::Arguments) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: fmt::Arguments) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(
                error.kind(),
                Failure {
                    errno: errno(&error),
                    message: format!("cannot {action}: {error}"),
                },
            )
        })
    }
}

pub trait Tolerate<T> {
    /// Turns the listed error numbers into `None`.
    fn tolerate(self, expected: &[Errno]) -> io::Result<Option<T>>;
}

impl<T> Tolerate<T> for io::Result<T> {
    fn tolerate(self, expected: &[Errno]) -> io::Result<Option<T>> {
        match self {
            Err(error) if errno(&error).is_some_and(|errno| expected.contains(&errno)) => Ok(None),
            other => other.map(Some),
        }
    }
}
