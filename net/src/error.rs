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
    let mut message = errno.desc().to_owned();
    if let Some(explanation) = explanation {
        message += &format!(" ({explanation})");
    }
    if errno == Errno::EPERM {
        message += "; run as root";
    }
    io::Error::other(Failure {
        errno: Some(errno),
        message,
    })
}

/// The error number behind an error from this crate or from a system call.
pub fn errno(error: &io::Error) -> Option<Errno> {
    if let Some(number) = error.raw_os_error() {
        return Some(Errno::from_raw(number));
    }
    let failure = error.get_ref()?.downcast_ref::<Failure>()?;
    failure.errno
}

pub(crate) trait Doing<T> {
    /// Says what was being done, as in "cannot {action}".
    fn doing(self, action: fmt::Arguments) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: fmt::Arguments) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let failure = Failure {
                errno: errno(&error),
                message: format!("cannot {action}: {error}"),
            };
            io::Error::new(error.kind(), failure)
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
            Ok(value) => Ok(Some(value)),
            Err(error) => match errno(&error) {
                Some(errno) if expected.contains(&errno) => Ok(None),
                _ => Err(error),
            },
        }
    }
}
