"""The paths that confined code may read, at the full and the basic level alike."""

import contextlib
import os
import sys
from collections.abc import Iterator
from glob import escape, glob
from pathlib import Path

from kiln_sandbox.launch import Setup
from kiln_sandbox.paths import is_below

_SYSTEM = """
    /bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/share /nix/store
    /usr/local/bin /usr/local/lib /usr/local/share /dev/urandom /dev/random /dev/zero
    /etc/ld.so.cache /etc/localtime /etc/timezone /etc/locale.alias /etc/os-release
    /etc/passwd /etc/group /etc/nsswitch.conf /etc/mime.types /etc/python3*
    /etc/fonts /var/cache/fontconfig /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf
    /etc/ca-certificates /etc/pki/ca-trust /etc/pki/tls/certs /etc/pki/tls/openssl.cnf
    /etc/crypto-policies /proc/cpuinfo /proc/meminfo /proc/stat /sys/devices/system/cpu
    /sys/kernel/mm/transparent_hugepage
"""
# Not all of /System, where Volumes/Data leads to the user's files.
_MACOS = """
    /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes /Library/Fonts
    /private/var/db/dyld /private/var/db/timezone /private/var/select /usr/local/Cellar
    /opt/homebrew/Cellar /opt/homebrew/lib /opt/homebrew/etc/ca-certificates /opt/local/lib
"""
_NETWORK = "/etc/resolv.conf /etc/hosts /etc/host.conf /etc/gai.conf /etc/services /etc/protocols"
# Kernelspecs hold keys.
_PRIVATE = ("/usr/share/jupyter", "/usr/local/share/jupyter")
_CGROUP_LIMITS = """
    cgroup.controllers cpu.max cpuset.cpus.effective memory.max memory.high
    cpu.cfs_quota_us cpu.cfs_period_us memory.limit_in_bytes
"""


def readable_paths(setup: Setup) -> tuple[str, ...]:
    """List what confined code may read, apart from editable code, which comes and goes."""
    patterns = f"{_SYSTEM} {_NETWORK if setup.grants.net else ''}".split()
    if sys.platform == "darwin":
        framework = [f"{escape(sys.base_prefix)}/{part}" for part in ("Python", "Resources")]
        patterns += [*_MACOS.split(), *framework]
    system = {os.path.realpath(path) for pattern in patterns for path in glob(pattern)}
    private = [*_PRIVATE, *setup.installation.prefixes]
    private = [os.path.realpath(path) for path in private if os.path.exists(path)]
    paths = [part for path in system for part in _without(path, private)]
    paths += [*_cgroup_limits(), *setup.installation.readable]
    paths += [*setup.grants.read, *setup.grants.write]
    resolved = {os.path.realpath(path) for path in paths if os.path.exists(path)}
    # Each rule is copied into each process, so leave out those that another one covers.
    folders = tuple(f"{path.rstrip('/')}/" for path in resolved)
    return tuple(sorted(path for path in resolved if path == "/" or not path.startswith(folders)))


def _without(path: str, private: list[str]) -> Iterator[str]:
    """Yield paths that cover all of `path` but the private folders inside it."""
    if not any(is_below(other, [path]) for other in private):
        yield path
    elif path not in private:
        with contextlib.suppress(OSError):
            for entry in os.scandir(path):
                if not entry.is_symlink():
                    yield from _without(entry.path, private)


def _cgroup_limits() -> Iterator[str]:
    """Yield the files from which libraries learn how many cores and how much memory they have."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for folder in (Path(group), *Path(group).parents):
                for name in _CGROUP_LIMITS.split():
                    yield f"/sys/fs/cgroup/{controllers}{folder}/{name}"
