//! Creating a tap. The kernel makes one only for a program that opens /dev/net/tun.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc;

use crate::error::Doing;
use crate::tool;

const DEVICE: &str = "/dev/net/tun";
/// The SELinux label of the next program that this thread starts.
const EXEC_LABEL: &str = "/proc/thread-self/attr/exec";

pub struct Tap<'a> {
    pub name: &'a str,
    pub multi_queue: bool,
    /// The user and the group who may open it.
    pub owner: Option<u32>,
    pub group: Option<u32>,
}

/// A struct ifreq that holds flags.
#[repr(C)]
struct Request {
    name: [u8; libc::IFNAMSIZ],
    flags: u16,
    padding: [u8; size_of::<libc::ifreq>() - libc::IFNAMSIZ - size_of::<u16>()],
}

impl Tap<'_> {
    /// Makes a tap that stays, in the calling thread's namespace. A name that is taken is an error.
    pub fn create(&self) -> io::Result<()> {
        let mut options = OpenOptions::new();
        let file = options.read(true).write(true).open(DEVICE);
        let file = file.doing(format_args!("open {DEVICE}"))?;
        self.make_on(&file)
            .doing(format_args!("create the tap {}", self.name))
    }

    /// Until the last step, the tap ends with the file.
    fn make_on(&self, file: &File) -> nix::Result<()> {
        attach(file, &mut self.request())?;
        if let Some(owner) = self.owner {
            set(file, libc::TUNSETOWNER, owner)?;
        }
        if let Some(group) = self.group {
            set(file, libc::TUNSETGROUP, group)?;
        }
        set(file, libc::TUNSETPERSIST, 1)
    }

    fn request(&self) -> Request {
        let mut flags = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_TUN_EXCL;
        if self.multi_queue {
            flags |= libc::IFF_MULTI_QUEUE;
        }
        let mut name = [0; libc::IFNAMSIZ];
        let without_terminator = &mut name[..libc::IFNAMSIZ - 1];
        for (place, byte) in without_terminator.iter_mut().zip(self.name.bytes()) {
            *place = byte;
        }
        Request {
            name,
            flags: flags as u16,
            padding: [0; _],
        }
    }

    /// A tap has the SELinux label of its maker, and a label is changed by starting a program. So
    /// this has `ip` make it, which the policies for containers allow.
    pub fn create_under(&self, label: &str) -> io::Result<()> {
        let ip = tool::find("ip").ok_or_else(|| io::Error::other("`ip` is not on PATH"))?;
        let mut arguments = ["tuntap", "add", "mode", "tap", "name", self.name]
            .map(String::from)
            .to_vec();
        if self.multi_queue {
            arguments.push("multi_queue".into());
        }
        if let Some(owner) = self.owner {
            arguments.extend(["user".into(), owner.to_string()]);
        }
        if let Some(group) = self.group {
            arguments.extend(["group".into(), group.to_string()]);
        }
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();

        fs::write(EXEC_LABEL, label).doing(format_args!("take the SELinux label"))?;
        let made = tool::run(&ip, &arguments, "");
        // A line break alone clears the label.
        fs::write(EXEC_LABEL, "\n").doing(format_args!("give up the SELinux label"))?;
        made.map(drop)
    }
}

/// Whether the kernel runs SELinux. Its file system need not be mounted here.
pub fn has_selinux() -> io::Result<bool> {
    Ok(fs::read_to_string("/proc/filesystems")?.contains("selinuxfs"))
}

#[expect(unsafe_code, reason = "nix has no wrapper for TUNSETIFF")]
fn attach(file: &File, request: &mut Request) -> nix::Result<()> {
    // SAFETY: the kernel reads and writes one struct ifreq, which is the size of `request`.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut *request) };
    Errno::result(status).map(drop)
}

#[expect(unsafe_code, reason = "nix has no wrapper for these requests")]
fn set(file: &File, request: libc::Ioctl, value: u32) -> nix::Result<()> {
    // SAFETY: each of the callers' requests takes a number, and no pointer.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), request, libc::c_ulong::from(value)) };
    Errno::result(status).map(drop)
}
