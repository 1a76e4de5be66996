"""The command line and the environment with which bubblewrap confines a command."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from coterie._foundation.errors import ConfigError
from coterie._workspace.left_out import holds_keys
from coterie._workspace.limits import MAX_BYTES
from coterie._workspace.paths import ROOT

SKILLS = "/skills"

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_ISOLATION = (
    "--unshare-all",
    "--unshare-user",
    "--disable-userns",
    "--die-with-parent",
    "--new-session",
    "--as-pid-1",  # The kernel then ends every process before it reports the end of the first.
    "--cap-drop",
    "ALL",
    "--hostname",
    "workspace",
)
# Only programs and what they need are bound. A read-only folder would still let in the sockets within it.
_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SYSTEM_FILES = ("alternatives", "ld.so.cache", "localtime", "fonts", "ssl/certs", "ssl/openssl.cnf")
_NETWORK_FILES = ("resolv.conf", "nsswitch.conf", "pki/tls/certs", "pki/ca-trust")
_OWN_FILES = {
    "hosts": "127.0.0.1 localhost workspace\n::1 localhost\n",
    "passwd": "user:x:{uid}:{gid}::/tmp:/bin/sh\n",
    "group": "user:x:{gid}:\n",
}
_WITHOUT = "To run them as you, with all your access, set sandbox=False on the workspace."


@cache
def find_bubblewrap() -> str:
    """Return the program, or raise `ConfigError` unless it is seen to work. This blocks."""
    if sys.platform != "linux":
        raise ConfigError(
            "A workspace's commands run in bubblewrap, which needs Linux, as in WSL2 or a virtual machine. "
            f"{_WITHOUT}"
        )
    # A relative entry of PATH could lead into a project whose files a run has written.
    folders = [_SYSTEM_PATH, *(folder for folder in os.get_exec_path() if Path(folder).is_absolute())]
    program = shutil.which("bwrap", path=os.pathsep.join(folders))
    if program is None:
        raise ConfigError(
            "A workspace's commands run in bubblewrap, which is not installed. Install it, as with "
            f"`sudo apt install bubblewrap`. {_WITHOUT}"
        )
    with tempfile.TemporaryDirectory() as scratch:
        options = sandbox_options(Path(scratch), Path(scratch), network=False, mounts=(), skills={})
        trial = subprocess.run(
            [program, *options, "/bin/sh", "-c", ":"], capture_output=True, env={}, check=False
        )
    if trial.returncode:
        raise ConfigError(
            "A workspace's commands run in bubblewrap, which does not work here: "
            f"{trial.stderr.decode(errors='replace').strip()}. "
            "It needs version 0.8 or newer, and user namespaces, which containers and Ubuntu's AppArmor "
            f"often forbid. {_WITHOUT}"
        )
    return program


def sandbox_options(
    files: Path, scratch: Path, *, network: bool, mounts: Sequence[Path], skills: Mapping[str, Path]
) -> list[str]:
    """Return bubblewrap's options for a command in `files`. Some small files are written to `scratch`."""
    options = [*_ISOLATION, "--proc", "/proc", "--dev", "/dev"]
    for folder in ("/tmp", "/dev/shm"):
        options += ["--size", str(MAX_BYTES), "--tmpfs", folder]
    for path in _program_paths():
        if path.is_symlink() and path.parent == path.parent.parent:
            options += ["--symlink", str(path.readlink()), str(path)]
        else:
            options += ["--ro-bind", str(path), str(path)]
    java = [folder.name for folder in Path("/etc").glob("java*")]
    for name in (*_SYSTEM_FILES, *java, *(_NETWORK_FILES if network else ())):
        options += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
    for name, text in _OWN_FILES.items():
        (scratch / name).write_text(text.format(uid=os.getuid(), gid=os.getgid()), encoding="utf-8")
        options += ["--ro-bind", str(scratch / name), f"/etc/{name}"]
    if network:
        options += ["--share-net", "--ro-bind-try", "/etc/hosts", "/etc/hosts"]
    for mount in mounts:
        options += _read_only(mount, str(mount))
    for name, skill in skills.items():
        options += _read_only(skill, f"{SKILLS}/{name}")
    options += ["--bind", str(files), ROOT, "--chdir", ROOT]
    # The kernel's settings belong to root, which a command of root's would otherwise count as.
    options += ["--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"]
    return options


def command_environment(home: str, skills: str, mounts: Sequence[Path]) -> dict[str, str]:
    """Return all the variables that a command gets. None comes from ours, so none is a key."""
    folders = [mount / "bin" for mount in mounts if (mount / "bin").is_dir()]
    return {
        "PATH": os.pathsep.join([*map(str, folders), str(Path(sys.executable).parent), _SYSTEM_PATH]),
        "HOME": home,
        "TMPDIR": home,
        "LANG": "C.UTF-8",
        "NO_COLOR": "1",
        "SKILLS": skills,
        # Python would take old bytecode for that of a file which is edited within the same second.
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def _program_paths() -> Iterator[Path]:
    """Yield the folders of the system's programs, and of the Python that runs Coterie."""
    for prefix in dict.fromkeys(["/", "/usr", "/usr/local", sys.base_prefix, sys.prefix]):
        for name in (*_PROGRAM_FOLDERS, "pyvenv.cfg"):
            path = Path(prefix, name)
            if path.exists():
                yield path


def _read_only(source: Path, target: str) -> list[str]:
    """Bind a file or a folder, and cover up the `.env` and the like at its top."""
    options = ["--ro-bind", str(source), target]
    for child in source.iterdir() if source.is_dir() else ():
        if holds_keys(child.name) and not child.is_symlink():
            cover = ["--tmpfs"] if child.is_dir() else ["--ro-bind", os.devnull]
            options += [*cover, f"{target}/{child.name}"]
    return options
