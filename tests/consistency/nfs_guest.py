"""Runs a command in an emulated machine that has two clients of the kernel's own NFS server.

The guest has no network card: the server listens on its loopback. It sees this machine's files read-only, and
writes only to its own memory.
"""

import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

CLIENTS, LOCAL = ("/run/first", "/run/second"), "/run/local"
PACKAGES = "qemu-system-x86 linux-image-amd64 busybox-static nfs-kernel-server kmod"
PROGRAMS = "qemu-system-x86_64", "busybox", "modprobe", "rpc.nfsd", "rpc.mountd", "exportfs"
MODULES = "virtio_pci", "9pnet_virtio", "9p", "nfsd", "nfsv4"
SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
KERNEL_ROOT = Path(os.environ.get("GOFETCH_KERNEL_ROOT", "/"))
TIMEOUT = 1500

INIT = """#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
/busybox ip link set lo up
/busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
/busybox mount -t proc none /host/proc
/busybox mount -t sysfs none /host/sys
/busybox mount -t devtmpfs none /host/dev
/busybox mount -t tmpfs none /host/run
/busybox mount -t tmpfs none /host/var/lib/nfs
/busybox cp /busybox /script /host/run
exec /busybox switch_root /host /run/busybox sh /run/script
"""

# Both mounts have one client id, so the server would not recall a delegation of one for the other: it gives none.
# With nosharecache each mount has caches of its own, as two machines do.
SCRIPT = """
trap '/run/busybox poweroff -f' EXIT
set -e
export PATH={path} PYTHONPATH={python_path} TMPDIR=/run HOME=/run GOFETCH_UNDER_TEST={program}
echo 0 > /proc/sys/fs/leases-enable
mkdir /run/export {local} {clients} /var/lib/nfs/v4recovery
touch /var/lib/nfs/etab /var/lib/nfs/rmtab
mount -t tmpfs none /run/export
mount -t nfsd none /proc/fs/nfsd
exportfs -i -o rw,fsid=0,no_root_squash,no_subtree_check,insecure 127.0.0.1:/run/export
rpc.mountd --no-nfs-version 3
rpc.nfsd --no-nfs-version 3 --host 127.0.0.1 --grace-time 10 --lease-time 60 2
for client in {clients}; do
    /run/busybox mount -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1,nosharecache 127.0.0.1:/ $client
done
{command}
"""


def kernel():
    """The image and version of a kernel that has the modules, or None."""
    for image in sorted(KERNEL_ROOT.glob("boot/vmlinuz-*"), reverse=True):
        version = image.name.removeprefix("vmlinuz-")
        if os.access(image, os.R_OK) and _module_files(version):
            return image, version
    return None


def missing():
    """Why no guest can run here, or None."""
    if platform.machine() != "x86_64":
        return "the NFS guest runs this machine's programs, and is set up for x86-64 only"
    absent = [name for name in PROGRAMS if not _which(name)]
    if not absent and b"ld-linux" in Path(_which("busybox")).read_bytes()[:4096]:
        absent = ["a static busybox"]
    if not absent and not kernel():
        absent = [f"a readable kernel in {KERNEL_ROOT / 'boot'} with modules for 9p and NFS"]
    return f"the NFS guest lacks {', '.join(absent)}; on Debian, install {PACKAGES}" if absent else None


def _which(name):
    return shutil.which(name, path=SEARCH_PATH)


def _module_files(version):
    """In the order that they must be loaded in; none if one is lacking."""
    command = [_which("modprobe"), "--dirname", KERNEL_ROOT, "--set-version", version, "--show-depends"]
    done = subprocess.run([*command, "--ignore-install", "--all", *MODULES], capture_output=True, text=True)
    files = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("insmod ")]
    return [] if done.returncode else [Path(file) for file in dict.fromkeys(files)]


def _initramfs(folder, version, script):
    root = folder / "initramfs"
    for name in "modules", "host":
        (root / name).mkdir(parents=True)
    for order, module in enumerate(_module_files(version)):
        shutil.copy(module, root / "modules" / f"{order:02d}-{module.name}")
    shutil.copy(_which("busybox"), root / "busybox")
    (root / "script").write_text(script)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    archive = [_which("busybox"), "cpio", "-o", "-H", "newc", "-F", folder / "initramfs.cpio"]
    subprocess.run(archive, input=names.encode(), cwd=root, check=True, capture_output=True)
    return folder / "initramfs.cpio"


def run(command, folder, program, python_path):
    """Boots a guest, runs the command as its root, and returns what its console showed."""
    image, version = kernel()
    texts = {"path": SEARCH_PATH, "python_path": python_path, "program": program, "local": LOCAL}
    quoted = {name: shlex.quote(str(text)) for name, text in texts.items()}
    script = SCRIPT.format(**quoted, clients=shlex.join(CLIENTS), command=shlex.join(map(str, command)))
    qemu = [_which("qemu-system-x86_64"), "-nodefaults", "-no-reboot", "-nic", "none", "-display", "none"]
    qemu += ["-accel", "tcg", "-cpu", "max", "-m", "1024", "-serial", "stdio"]
    qemu += ["-kernel", image, "-initrd", _initramfs(folder, version, script)]
    qemu += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]
    qemu += ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(qemu, **streams, text=True, errors="replace", timeout=TIMEOUT).stdout
