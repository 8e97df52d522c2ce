//! Debian's kernel in QEMU, with no network, running this machine's files.

use std::path::{Path, PathBuf};
use std::{env, fs};

use cleat_conformance::{Node, paths};

use crate::this_test;

/// What the guest needs to mount its root. The kernel loads the rest as it needs them.
const BOOT_MODULES: &str = "virtio_pci 9pnet_virtio 9p overlay";
/// The disk of [`Vm::with_disk`], in the guest.
pub const DISK: &str = "/dev/vda";

/// Whether this process runs in the virtual machine.
pub fn is_guest() -> bool {
    env::var_os("CLEAT_GUEST").is_some()
}

/// Runs the calling test in a virtual machine.
pub fn virtualised(test: impl FnOnce()) {
    if is_guest() {
        return test();
    }
    this_test::assert_passed(&Vm::new().run(&this_test::command()));
}

pub struct Vm {
    /// QEMU's own namespaces, whose tmpfs holds the initramfs and the disk.
    host: Node,
    dir: String,
    kernel: PathBuf,
    drive: String,
}

impl Vm {
    pub fn new() -> Self {
        let default = || paths::peer("").with_file_name("kernel");
        let kernel = env::var_os("CLEAT_KERNEL").map_or_else(default, PathBuf::from);
        assert!(
            kernel.join("vmlinuz").exists(),
            "{kernel:?} has no kernel: run scripts/setup, or set CLEAT_KERNEL"
        );
        let host = Node::another("host");
        Self {
            dir: host.directory("vm").display().to_string(),
            host,
            kernel,
            drive: String::new(),
        }
    }

    /// Adds an empty ext4 disk, which lasts from one run to the next.
    pub fn with_disk(self) -> Self {
        self.host
            .run(&format!("mkfs.ext4 -q -T default {}/disk 64M", self.dir));
        Self {
            drive: format!("-drive file={}/disk,format=raw,if=virtio", self.dir),
            ..self
        }
    }

    /// Boots, runs the command, and then cuts the power: QEMU is killed. Returns the console's text.
    pub fn run(&self, command: &[String]) -> String {
        const END: &str = "the job has ended";
        let (dir, kernel) = (&self.dir, self.kernel.display());
        let environment = this_test::environment()
            .into_iter()
            .map(|(name, value)| format!("{name}={value}"));
        let words: Vec<_> = environment
            .chain(command.iter().cloned())
            .map(|word| quoted(&word))
            .collect();
        self.make_initramfs(&format!(
            "mkdir -p /lib/modules && mount --bind '{kernel}/lib/modules' /lib/modules
             env CLEAT_GUEST=1 {} 2>&1 | cat
             echo {END}
             sleep 1000",
            words.join(" ")
        ));

        self.host.write(format!("{dir}/console"), "");
        let options = format!(
            "-accel tcg -cpu max -smp 2 -m 2048 -nodefaults -nic none -display none -no-reboot \
             -serial file:{dir}/console -kernel {kernel}/vmlinuz -initrd {dir}/initramfs {} \
             -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
            self.drive
        );
        let qemu = self
            .host
            .command("qemu-system-x86_64")
            .args(options.split_whitespace());
        let qemu = qemu
            .args([
                "-append",
                "console=ttyS0 quiet panic=0 mitigations=off cryptomgr.notests",
            ])
            .spawn();
        let console = || {
            self.host
                .enter(|| fs::read(format!("{dir}/console")))
                .unwrap()
        };
        let mut text = String::new();
        for _ in 0..18000 {
            text = String::from_utf8_lossy(&console()).into();
            if text.contains(END)
                || text.contains("Kernel panic")
                || text.is_empty() && has_ended(qemu.pid())
            {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        qemu.signal(nix::sys::signal::SIGKILL);
        text + &qemu.wait().stderr
    }

    fn make_initramfs(&self, job: &str) {
        let root = format!("{}/root", self.dir);
        self.host.write(format!("{root}/job"), job);
        self.host
            .write(format!("{root}/init"), include_str!("guest-init.sh"));
        self.host.run(&format!("chmod 755 {root}/init"));
        self.host.run(&format!(
            "install -D {} {root}/bin/busybox",
            paths::tool("busybox").display()
        ));

        let image =
            fs::read_link(self.kernel.join("vmlinuz")).expect("scripts/setup made this link");
        let release = image.to_string_lossy().replace("boot/vmlinuz-", "");
        let probe = format!(
            "modprobe -d {} -S {release} --show-depends -a {BOOT_MODULES}",
            self.kernel.display()
        );
        let mut order = String::new();
        for module in self
            .host
            .run(&probe)
            .lines()
            .filter_map(|line| line.trim().strip_prefix("insmod "))
        {
            let name = format!("{}\n", Path::new(module).file_name().unwrap().display());
            if !order.split_inclusive('\n').any(|known| known == name) {
                self.host
                    .run(&format!("install -D -t {root}/modules {module}"));
                order += &name;
            }
        }
        self.host.write(format!("{root}/modules/order"), &order);
        let pack = format!("cd {root} && find . | cpio --quiet -o -H newc >../initramfs");
        self.host.command("sh").args(["-c", &pack]).run().success();
    }
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn has_ended(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "))
}
