"""Tests a release's ARM build in an emulated machine: `make test-arm`. Needs root.

The whole machine is emulated, since qemu's user mode has no seccomp, which the scout needs. The guest is Debian with a
kernel of 16 KiB pages, to catch code that assumes 4 KiB. It has no network card, and its disk is discarded.
"""

import argparse
import lzma
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from hatch_build import compile_program, run_go

ROOT = Path(__file__).resolve().parents[1]
GUEST = ROOT / "build" / ".arm"
PROGRAMS = {
    "mmdebstrap": "mmdebstrap",
    "qemu-system-aarch64": "qemu-system-arm",
    "depmod": "kmod",
    "cpio": "cpio",
    "mke2fs": "e2fsprogs",
}
MIRROR = os.environ.get("DEBIAN_MIRROR", "http://deb.debian.org/debian")
PACKAGES = (
    "linux-image-arm64-16k linux-base/bookworm-backports busybox-static bash dash coreutils findutils grep sed tar "
    "util-linux mount procps fuse3 python3 gcc libc6-dev"
)
# The last whose ARM wheel comes without gigabytes of CUDA.
TORCH = "torch==2.9.1"
MODULES = "virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "crc32c_generic", "ext4", "fuse"
GO_TESTS = "internal/protocol"
DEFAULT_TESTS = [
    GO_TESTS,
    *(f"tests/test_{name}.py" for name in ("redirect", "own_writes", "removal", "folders", "large_files")),
    "tests/lookahead/test_scout.py",
]
PASSED = "The guest's tests passed."

INIT = """#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
/busybox ip link set lo up
/busybox mount -t devtmpfs none /dev
/busybox mount -t ext4 /dev/vda /root
cd /root
/busybox mount -t proc none proc
/busybox mount -t sysfs none sys
/busybox mount -t devtmpfs none dev
/busybox mkdir -p dev/shm mnt
/busybox mount -t tmpfs none dev/shm
/busybox mount -t 9p -o trans=virtio,ro,msize=512000 stage mnt
exec /busybox switch_root /root /bin/sh -c '/bin/bash -e /mnt/script; busybox poweroff -f'
"""

SCRIPT = """
export PATH=/usr/bin:/usr/sbin:/bin:/sbin HOME=/root LANG=C.UTF-8
ln -s /proc/self/fd /dev/fd
ln -s /proc/self/fd/0 /dev/stdin
tar -xf /mnt/checkout.tar -C /
cd /gofetch
mkdir -p .venv/bin
ln -s /usr/bin/python3 .venv/bin/python
echo "$(uname -mr), pages of $(python3 -c 'import mmap; print(mmap.PAGESIZE)') bytes, $(build/bin/gofetch --version)"
"""


def run(*command: str | Path) -> None:
    if subprocess.run(command).returncode != 0:
        sys.exit(f"{command[0]} failed; see above.")


def write_initramfs(root: Path, folder: Path) -> None:
    (kernel,) = root.glob("boot/vmlinuz-*")
    version = kernel.name.removeprefix("vmlinuz-")
    run("depmod", "--basedir", root, version)
    modprobe = ["modprobe", f"--dirname={root}", f"--set-version={version}", "--show-depends", "--all", *MODULES]
    lines = subprocess.check_output(modprobe, text=True).splitlines()
    modules = dict.fromkeys(Path(line.split()[1]) for line in lines if line.startswith("insmod "))
    for name in "modules", "dev", "root":
        (folder / name).mkdir(parents=True)
    for order, module in enumerate(modules):
        (folder / "modules" / f"{order:02d}-{module.stem}").write_bytes(lzma.decompress(module.read_bytes()))
    shutil.copy(root / "bin/busybox", folder)
    (folder / "init").write_text(INIT)
    (folder / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(folder)) for path in sorted(folder.rglob("*")))
    cpio = ["cpio", "--quiet", "--create", "--format=newc", f"--file={GUEST / 'initramfs'}"]
    subprocess.run(cpio, input=names.encode(), cwd=folder, check=True)
    shutil.copy(kernel, GUEST / "kernel")


def unpack_debian(root: Path) -> None:
    """Runs none of the packages' scripts, so that nothing is emulated yet."""
    sources = [f"deb {MIRROR} {suite} main" for suite in ("bookworm", "bookworm-backports")]
    run("mmdebstrap", "--variant=extract", "--arch=arm64", f"--include={PACKAGES}", "bookworm", root, *sources)
    for name in "proc", "sys", "dev", "tmp", "root", "run":
        (root / name).mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")


def install_python_packages(root: Path) -> None:
    packages = root / "usr/local/lib/python3.11/dist-packages"
    target = ["--python-platform=aarch64-manylinux_2_28", "--python-version=3.11", f"--target={packages}"]
    wanted = [f"--group={ROOT / 'pyproject.toml'}:test", TORCH]
    run(sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-cache", *target, *wanted)
    # Only saves time, and only if this Python is the guest's version. Some packages hold files that do not compile.
    compile_all = [sys.executable, "-m", "compileall", "-qq", "-x/tests/|/playwright/", f"-s{root}", "-p/"]
    subprocess.run([*compile_all, packages, root / "usr/lib/python3.11"])


def make_guest(scratch: Path) -> None:
    root = scratch / "root"
    unpack_debian(root)
    write_initramfs(root, scratch / "initramfs")
    install_python_packages(root)
    run("mke2fs", "-q", "-t", "ext4", "-d", root, GUEST / "disk.new", "12G")
    (GUEST / "disk.new").rename(GUEST / "disk")


def write_checkout(archive: Path, scratch: Path, output: Path) -> None:
    """The tests and the release's files, laid out as after `make build`."""
    run("tar", "-xzf", archive, "--strip-components=1", "-C", scratch)
    compile_program(ROOT, scratch / "bin/slowfs", "aarch64", "test")
    run_go(ROOT, "aarch64", "test", "-c", "-trimpath", "-vet=off", "-o", scratch / "go.test", f"./{GO_TESTS}")
    with tarfile.open(output, "w") as checkout:
        for name in "pyproject.toml", "tests", "examples", "preload", GO_TESTS:
            checkout.add(ROOT / name, f"gofetch/{name}")
        for name, place in ("bin", "build/bin"), ("lib/gofetch", "python/gofetch"), ("go.test", "go.test"):
            checkout.add(scratch / name, f"gofetch/{place}")


def test_commands(tests: list[str]) -> list[str]:
    commands = [f"(cd {GO_TESTS} && /gofetch/go.test)"] if GO_TESTS in tests else []
    if for_pytest := [word for word in tests if word != GO_TESTS]:
        commands.append(shlex.join(["python3", "-m", "pytest", "-v", "--color=no", "--tb=short", *for_pytest]))
    return commands


def boot(stage: Path) -> bool:
    """Shows the guest's console, and returns whether its script ran to the end."""
    qemu = ["qemu-system-aarch64", "-nodefaults", "-no-reboot", "-nic", "none", "-display", "none", "-serial", "stdio"]
    qemu += ["-machine", "virt", "-cpu", "neoverse-n1", "-smp", "2", "-m", "3072"]
    qemu += ["-kernel", "kernel", "-initrd", "initramfs", "-append", "console=ttyAMA0 quiet panic=-1 mitigations=off"]
    qemu += ["-drive", "file=disk,format=raw,if=virtio,snapshot=on"]
    qemu += ["-virtfs", f"local,path={stage.relative_to(GUEST)},mount_tag=stage,security_model=none,readonly=on"]
    passed = False
    with subprocess.Popen(qemu, cwd=GUEST, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as guest:
        for line in guest.stdout or ():
            text = line.decode(errors="replace").rstrip()
            print(text, flush=True)
            passed = passed or text == PASSED
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="the folder that `make dist` filled")
    parser.add_argument(
        "tests", nargs=argparse.REMAINDER, help=f"arguments for pytest, and {GO_TESTS} for its Go tests"
    )
    args = parser.parse_args()
    archives = list(args.release.glob("gofetch-*-linux-aarch64.tar.gz"))
    if len(archives) != 1:
        parser.error(f"{args.release} must hold one ARM archive, and has {len(archives)}; run `make dist`")
    if missing := [package for program, package in PROGRAMS.items() if not shutil.which(program)]:
        sys.exit(f"The ARM guest needs root and further programs. On Debian: apt-get install {' '.join(missing)}")

    GUEST.mkdir(parents=True, exist_ok=True)
    if not (GUEST / "disk").exists():
        with tempfile.TemporaryDirectory() as scratch:
            make_guest(Path(scratch))
    with tempfile.TemporaryDirectory(dir=GUEST) as scratch:
        stage = Path(scratch)
        write_checkout(archives[0], stage, stage / "checkout.tar")
        lines = [SCRIPT, *test_commands(args.tests or DEFAULT_TESTS), shlex.join(["echo", PASSED])]
        (stage / "script").write_text("\n".join(lines))
        if not boot(stage):
            sys.exit("The ARM build's tests failed; see above.")


if __name__ == "__main__":
    main()
