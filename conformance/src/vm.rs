//! Debian's kernel in QEMU, with no network, running this machine's files.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::call::Running;
use crate::node::Node;
use crate::paths;
use nix::sys::signal::SIGKILL;

use crate::this_test;

/// What the guest needs to mount its root. The kernel loads the rest as it needs them.
const BOOT_MODULES: &str = "virtio_pci 9pnet_virtio 9p overlay";
/// The disk of [`Vm::with_disk`], in the guest.
pub const DISK: &str = "/dev/vda";
/// The guest prints this when its command has ended.
const END: &str = "the job has ended";
/// This bound only guards against a hang.
const LONGEST_RUN: Duration = Duration::from_secs(30 * 60);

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
    /// QEMU's options for the disk and the cards, if there are any.
    devices: String,
    /// The modules that the guest loads before its command.
    modules: String,
}

impl Default for Vm {
    fn default() -> Self {
        Self::new()
    }
}

impl Vm {
    pub fn new() -> Self {
        let kernel = match env::var_os("CLEAT_KERNEL") {
            Some(path) => PathBuf::from(path),
            None => paths::peer("").with_file_name("kernel"),
        };
        assert!(
            kernel.join("vmlinuz").exists(),
            "{kernel:?} has no kernel: run scripts/setup, or set CLEAT_KERNEL"
        );
        let host = Node::another("host");
        Self {
            dir: host.directory("vm").display().to_string(),
            host,
            kernel,
            devices: String::new(),
            modules: String::new(),
        }
    }

    /// Adds an empty ext4 disk, which lasts from one run to the next.
    pub fn with_disk(self) -> Self {
        self.host
            .run(&format!("mkfs.ext4 -q -T default {}/disk 64M", self.dir));
        let drive = format!("-drive file={}/disk,format=raw,if=virtio", self.dir);
        self.with_devices(&drive)
    }

    /// Adds these options to QEMU's.
    pub fn with_devices(mut self, options: &str) -> Self {
        self.devices += &format!(" {options}");
        self
    }

    /// Loads these modules first. The guest has no udev, so nothing else loads a device's driver.
    pub fn with_modules(mut self, names: &str) -> Self {
        self.modules += &format!(" {names}");
        self
    }

    /// Boots, runs the command, and then cuts the power: QEMU is killed. Returns the console's text.
    pub fn run(&self, command: &[String]) -> String {
        self.make_initramfs(&self.job_script(command));
        let qemu = self.start_qemu();
        let console = self.wait_for_the_end(&qemu);
        qemu.signal(SIGKILL);
        console + &qemu.wait().stderr
    }

    /// The script that the guest runs once it has mounted its root.
    fn job_script(&self, command: &[String]) -> String {
        let mut words = Vec::new();
        for (name, value) in this_test::environment() {
            words.push(quoted(&format!("{name}={value}")));
        }
        for word in command {
            words.push(quoted(word));
        }
        let line = words.join(" ");
        let kernel = self.kernel.display();
        let modules = &self.modules;
        format!(
            "mkdir -p /lib/modules && mount --bind '{kernel}/lib/modules' /lib/modules
             [ -z '{modules}' ] || /sbin/modprobe -a {modules}
             env CLEAT_GUEST=1 {line} 2>&1 | cat
             echo {END}
             sleep 1000"
        )
    }

    fn start_qemu(&self) -> Running {
        let dir = &self.dir;
        let kernel = self.kernel.display();
        self.host.write(format!("{dir}/console"), "");
        let options = format!(
            "-accel tcg -cpu qemu64 -smp 2 -m 2048 -nodefaults -nic none -display none -no-reboot \
             -serial file:{dir}/console -kernel {kernel}/vmlinuz -initrd {dir}/initramfs {} \
             -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
            self.devices
        );
        let kernel_options = "console=ttyS0 quiet panic=0 mitigations=off cryptomgr.notests";
        self.host
            .command("qemu-system-x86_64")
            .args(options.split_whitespace())
            .args(["-append", kernel_options])
            .spawn()
    }

    /// Returns the console's text once the job has ended, or cannot end any more.
    fn wait_for_the_end(&self, qemu: &Running) -> String {
        let path = format!("{}/console", self.dir);
        let deadline = Instant::now() + LONGEST_RUN;
        loop {
            let bytes = self.host.enter(|| fs::read(&path)).unwrap();
            let console = String::from_utf8_lossy(&bytes).into_owned();
            let has_stopped = console.contains(END) || console.contains("Kernel panic");
            let never_started = console.is_empty() && has_ended(qemu.pid());
            if has_stopped || never_started || Instant::now() > deadline {
                return console;
            }
            thread::sleep(Duration::from_millis(100));
        }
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

        self.copy_boot_modules(&root);
        let pack = format!("cd {root} && find . | cpio --quiet -o -H newc >../initramfs");
        self.host.command("sh").args(["-c", &pack]).run().success();
    }

    /// Copies the modules with their dependencies, and writes the order in which to load them.
    fn copy_boot_modules(&self, root: &str) {
        let image =
            fs::read_link(self.kernel.join("vmlinuz")).expect("scripts/setup made this link");
        let release = image.to_string_lossy().replace("boot/vmlinuz-", "");
        let probe = format!(
            "modprobe -d {} -S {release} --show-depends -a {BOOT_MODULES}",
            self.kernel.display()
        );
        let mut order = String::new();
        for line in self.host.run(&probe).lines() {
            let Some(module) = line.trim().strip_prefix("insmod ") else {
                continue;
            };
            let name = format!("{}\n", Path::new(module).file_name().unwrap().display());
            if !order.split_inclusive('\n').any(|known| known == name) {
                self.host
                    .run(&format!("install -D -t {root}/modules {module}"));
                order += &name;
            }
        }
        self.host.write(format!("{root}/modules/order"), &order);
    }
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn has_ended(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "))
}
