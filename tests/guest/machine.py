"""Boots Debian's kernel under qemu, with the host's files read-only and no network."""
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BUILD, REPO

CACHE = BUILD / "guest"
MODULE_FOLDERS = ["drivers/virtio", "fs/9p", "fs/fscache", "fs/netfs", "fs/overlayfs", "net/9p"]
KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests init_on_alloc=0"


def skip_if_unable():
    """Exits with success, saying why, where the guest cannot be had at all."""
    if platform.machine() != "x86_64" or not Path("/etc/debian_version").exists():
        print("SKIPPED: the guest runs Debian's amd64 kernel on the host's own programs")
        sys.exit(0)


def _run(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, **options).stdout


def _unpack_kernel(folder):
    """Unpacks the kernel and a few modules. Installing the package would change the host's boot."""
    depends = subprocess.run(["apt-cache", "depends", "linux-image-amd64"], capture_output=True,
                             text=True).stdout
    package = re.search(r"Depends: (linux-image-\S+)", depends)
    if not package:
        sys.exit("apt knows no linux-image-amd64: on Debian, run `apt-get update`")
    print(f"Downloading {package[1]} for the guest; it is not installed", flush=True)
    _run("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", package[1], cwd=folder)
    (archive,) = folder.glob("*.deb")
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", archive], stdout=subprocess.PIPE) as tar:
        _run("tar", "-x", "--wildcards", "./boot/vmlinuz-*", "*/modules.builtin*",
             "*/modules.order", *(f"*/kernel/{name}/*" for name in MODULE_FOLDERS),
             stdin=tar.stdout, cwd=folder)
    archive.unlink()
    (modules,) = folder.glob("lib/modules/*")
    _run("/sbin/depmod", "-b", folder, modules.name)


def prepare():
    """Returns the paths of the kernel, which is fetched once, and of a fresh initramfs."""
    unpacked = CACHE / "kernel"
    if not unpacked.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=CACHE))
        _unpack_kernel(partial)
        partial.rename(unpacked)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(unpacked / "lib", Path(folder, "lib"))
        Path(folder, "bin").mkdir()
        shutil.copy("/bin/busybox", Path(folder, "bin"))
        shutil.copy(REPO / "tests/guest/init.sh", Path(folder, "init"))
        names = _run("find", ".", cwd=folder)
        initramfs = CACHE / "initramfs"
        initramfs.write_bytes(_run("cpio", "--quiet", "-o", "-H", "newc", input=names, cwd=folder))
    return next(unpacked.glob("boot/vmlinuz-*")), initramfs


class Machine:
    """Boots and runs the shell script `job`, which finds the checkout at /mnt/repo and the build
    at /mnt/build. /mnt/job is `folder`, the one place where it can write to the host."""

    def __init__(self, images, folder, job, systemd=False, cores=2):
        self.folder = folder
        (folder / "job.sh").write_text(job)
        (folder / "output").touch()
        shares = {"root": "/", "repo": REPO, "build": BUILD}
        # A newer CPU has string and vector instructions that are slow to emulate.
        argv = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem,+rdrand", "-m", "3G",
                "-smp", str(cores), "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
                "-serial", f"file:{folder / 'console'}", "-kernel", images[0], "-initrd", images[1],
                "-append", KERNEL_OPTIONS + " with_systemd=1" * systemd,
                "-virtfs", f"local,path={folder},mount_tag=job,security_model=none"]
        for tag, path in shares.items():
            argv += ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none,"
                                "readonly=on,multidevs=remap"]
        self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL)

    def finish(self, timeout):
        """Waits for it to power off, prints the job's output, and says whether the job passed."""
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            print(f"The guest was still running after {timeout:.0f} s.")
        finally:
            self.stop()
        print((self.folder / "output").read_text(errors="replace"))
        status = self.folder / "status"
        if not status.exists():
            print("The job did not end. The guest's console:")
            print((self.folder / "console").read_text(errors="replace")[-4000:])
        return status.exists() and status.read_text().strip() == "0"

    def stop(self):
        self.process.kill()
        self.process.wait()
