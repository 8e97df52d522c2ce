//! Tells which system calls of a traced task change the node's state.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nix::libc;
use nix::unistd::Pid;

/// The calls that count as a change whatever their arguments are.
const ALWAYS_CHANGING: &[i64] = &[
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_writev,
    libc::SYS_pwrite64,
    libc::SYS_copy_file_range,
    libc::SYS_splice,
    libc::SYS_ftruncate,
    libc::SYS_renameat2,
    libc::SYS_linkat,
    libc::SYS_symlinkat,
    libc::SYS_unlinkat,
    libc::SYS_mkdirat,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_flock,
    libc::SYS_mount,
    libc::SYS_exit_group,
];

/// The same for older calls, which not every architecture has.
#[cfg(target_arch = "x86_64")]
const OLDER_CHANGING: &[i64] = &[
    libc::SYS_rename,
    libc::SYS_renameat,
    libc::SYS_link,
    libc::SYS_symlink,
    libc::SYS_unlink,
    libc::SYS_mkdir,
    libc::SYS_rmdir,
    libc::SYS_chmod,
    libc::SYS_sendfile,
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CHANGING: &[i64] = &[];

/// In a netlink header, the message's type follows its length.
const TYPE_OFFSET: u64 = 4;
/// From here on, the high byte of a type names a subsystem of netfilter.
const FIRST_NETFILTER_TYPE: u16 = 256;
/// rtnetlink's types come in fours: new, delete, get and set.
const TYPES_PER_OBJECT: u16 = 4;
const GET: u16 = 2;

/// Judges the call that a stopped task is about to make. `None` if the task has gone.
pub fn changes_state(task: Pid) -> Option<bool> {
    let line = fs::read_to_string(format!("/proc/{task}/syscall")).ok()?;
    let mut words = line.split(' ');
    let number = words.next()?.parse().ok()?;
    let args: Vec<u64> = words.map_while(parse_hex).collect();
    let changes = match number {
        libc::SYS_openat => creates_or_truncates(*args.get(2)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => creates_or_truncates(*args.get(1)?),
        libc::SYS_sendto => !is_rtnetlink_query(task, *args.get(1)?)?,
        // A runtime's wake-up of its own event loop changes nothing.
        libc::SYS_write => !is_anonymous(task, *args.first()?)?,
        _ => ALWAYS_CHANGING.contains(&number) || OLDER_CHANGING.contains(&number),
    };
    Some(changes)
}

/// Whether a stopped task is about to leave its session, as a daemon does.
pub fn starts_a_session(task: Pid) -> bool {
    let line = fs::read_to_string(format!("/proc/{task}/syscall")).unwrap_or_default();
    line.split(' ').next() == Some(&libc::SYS_setsid.to_string())
}

fn parse_hex(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

fn creates_or_truncates(open_flags: u64) -> bool {
    open_flags & (libc::O_CREAT | libc::O_TRUNC) as u64 != 0
}

/// Whether a descriptor has no file behind it, like an eventfd.
fn is_anonymous(task: Pid, descriptor: u64) -> Option<bool> {
    let target = fs::read_link(format!("/proc/{task}/fd/{descriptor}")).ok()?;
    Some(target.to_str()?.starts_with("anon_inode"))
}

/// `message` is the address of a netlink message in the task's memory.
fn is_rtnetlink_query(task: Pid, message: u64) -> Option<bool> {
    let memory = File::open(format!("/proc/{task}/mem")).ok()?;
    let mut bytes = [0; 2];
    memory
        .read_exact_at(&mut bytes, message + TYPE_OFFSET)
        .ok()?;
    let kind = u16::from_ne_bytes(bytes);
    Some(kind < FIRST_NETFILTER_TYPE && kind % TYPES_PER_OBJECT == GET)
}
