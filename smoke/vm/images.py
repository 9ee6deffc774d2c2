"""The guest's two disks: Debian, which is cached, and the product, which is made for each run."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

from smoke.rig.outcomes import NotMeasured
from smoke.rig.tools import ROOT

PREFIX = "/opt/cotal"
SITE_PACKAGES = "lib/python3.11/site-packages"

_CACHE = ROOT / ".cache/vm"
_GUEST_FILES = Path(__file__).with_name("guest_files")
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
_PACKAGES = (
    "systemd,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,login,procps,kmod,"
    "e2fsprogs,linux-image-cloud-amd64,python3,nats-server,bubblewrap"
)
_SET_UP = f"""
useradd --create-home --shell /bin/sh ada
useradd --system --create-home cotal
echo guest > /etc/hostname
echo '127.0.0.1 localhost guest' > /etc/hosts
mkdir {PREFIX}
cat > /etc/systemd/system/product-disk.service <<END
[Unit]
DefaultDependencies=no
Before=sysinit.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=mount -o noatime /dev/vdb {PREFIX}
[Install]
WantedBy=sysinit.target
END
systemd-machine-id-setup
cat > /etc/systemd/system/command-port.service <<END
[Service]
ExecStartPre=chmod 666 /dev/ttyS2
ExecStart={PREFIX}/bin/python {PREFIX}/guest_files/command_port.py
KillMode=process
[Install]
WantedBy=multi-user.target
END
systemctl enable command-port.service product-disk.service

# Under emulation each unit and each driver costs seconds of every boot.
systemctl mask nats-server.service serial-getty@.service getty.target modprobe@.service \\
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer fstrim.timer \\
    e2scrub_reap.service systemd-udevd.service systemd-udev-trigger.service \\
    systemd-udevd-control.socket systemd-udevd-kernel.socket systemd-sysusers.service \\
    systemd-modules-load.service kmod-static-nodes.service systemd-tmpfiles-setup-dev.service \\
    systemd-update-utmp.service systemd-update-utmp-runlevel.service systemd-random-seed.service \\
    dev-hugepages.mount sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount \\
    sys-fs-fuse-connections.mount systemd-journal-flush.service systemd-binfmt.service
rm -r /var/log/journal
echo MODULES=list > /etc/initramfs-tools/conf.d/guest
printf '%s\\n' virtio_pci virtio_blk virtio_rng ext4 crc32c >> /etc/initramfs-tools/modules
update-initramfs -u
"""


def debian() -> Path:
    """Return a folder with `root.img`, `kernel`, `initrd` and the product's `dependencies`."""
    if (sys.version_info[:2], platform.machine()) != ((3, 11), "x86_64"):
        raise NotMeasured("the guest gets this Python's packages, so it must be 3.11 on x86-64")
    pins = ROOT / "requirements-dev.txt"
    recipe = repr((_PACKAGES, _SET_UP, _PROJECT["dependencies"], pins.read_text()))
    folder = _CACHE / hashlib.sha256(recipe.encode()).hexdigest()[:16]
    if not folder.exists():
        if os.geteuid() != 0:
            raise NotMeasured("building the guest needs root")
        shutil.rmtree(_CACHE, ignore_errors=True)
        (draft := _CACHE / "draft").mkdir(parents=True)
        _bootstrap(draft)
        install = ["install", "--quiet", "--target", draft / "dependencies", "--constraint", pins]
        _run(sys.executable, "-m", "pip", *install, *_PROJECT["dependencies"])
        draft.rename(folder)
    return folder


def _bootstrap(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        options = ["--variant=minbase", f"--include={_PACKAGES}"]
        _run("mmdebstrap", *options, "bookworm", root, f"deb {_mirror()} bookworm main")
        _run("chroot", root, "/bin/sh", "-ec", _SET_UP)
        for name, pattern in {"kernel": "vmlinuz-*", "initrd": "initrd.img-*"}.items():
            shutil.move(next(root.glob(f"boot/{pattern}")), folder / name)
        _make_disk(root, folder / "root.img", "2G")


def _mirror() -> str:
    listed = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    for address in listed.split():
        if address.endswith("/debian/"):
            return address
    raise NotMeasured("this machine's apt configuration names no Debian mirror")


def product(folder: Path, dependencies: Path) -> Path:
    """Return a disk with a virtual environment, in which this checkout's wheel is installed."""
    prefix = folder / "prefix"
    packages = shutil.copytree(dependencies, prefix / SITE_PACKAGES)
    _run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(packages)
    _run(sys.executable, "-m", "compileall", "-q", *packages.glob("cotal*"))
    (prefix / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    (prefix / "bin").mkdir()
    (prefix / "bin/python").symlink_to("/usr/bin/python3")
    for name, entry_point in _PROJECT["scripts"].items():
        module, function = entry_point.split(":")
        script = prefix / "bin" / name
        script.write_text(f"#!{PREFIX}/bin/python\nfrom {module} import {function}\n{function}()\n")
        script.chmod(0o755)
        # The manager finds `cotal` by the installer's list of files.
        with next(packages.glob("cotal*.dist-info/RECORD")).open("a") as record:
            print(f"{os.path.relpath(script, packages)},,", file=record)
    shutil.copytree(_GUEST_FILES, prefix / _GUEST_FILES.name)
    _make_disk(prefix, folder / "product.img", "400M")
    return folder / "product.img"


def _make_disk(contents: Path, image: Path, size: str) -> None:
    _run("/usr/sbin/mke2fs", "-q", "-t", "ext4", "-d", contents, image, size)


def _run(*argv: str | Path) -> str:
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, umask=0o022)
    if done.returncode != 0:
        raise NotMeasured(f"{argv[0]} failed while the guest was built: {done.stderr[-2000:]}")
    return done.stdout
