"""The seccomp filter: the system calls that ordinary code needs, and no others.

Anything not listed fails as if Linux lacked it, calls newer than this list included.
"""

import contextlib
import errno
import os
import socket
import tempfile
import termios
from functools import cache

import pyseccomp as seccomp

_ALLOWED = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek sendfile
    splice tee copy_file_range close close_range dup dup2 dup3 pipe pipe2 flock fsync fdatasync
    ftruncate fadvise64 readahead sync_file_range getdents getdents64 getcwd chdir fchdir umask
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink
    readlinkat creat mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat
    symlink symlinkat mknod mknodat
    brk mmap munmap mremap mprotect madvise msync mincore mlock munlock membarrier get_mempolicy
    mbind set_mempolicy
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd eventfd2 signalfd signalfd4 timerfd_create timerfd_settime timerfd_gettime
    bind connect listen accept accept4 shutdown getsockname getpeername getsockopt setsockopt
    sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg
    fork vfork execve execveat exit exit_group wait4 waitid pidfd_open prctl arch_prctl futex
    futex_waitv set_tid_address set_robust_list rseq restart_syscall sched_yield
    sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_max
    sched_get_priority_min getpriority getcpu getrlimit setrlimit getrusage times sysinfo uname
    getpid getppid gettid getpgid getpgrp getsid getuid geteuid getgid getegid getresuid getresgid
    getgroups setuid setgid setreuid setregid setresuid setresgid capget getrandom
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigpending rt_sigtimedwait
    sigaltstack pause alarm getitimer setitimer timer_create timer_settime timer_gettime
    timer_getoverrun timer_delete nanosleep clock_nanosleep clock_gettime clock_getres
    gettimeofday time
"""
# Landlock lets these act on any file of the user's, so the warden does them, where they belong.
METADATA = "chmod fchmod fchmodat utimensat chown fchown lchown fchownat"
SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
_ATTRIBUTES = """
    setxattr lsetxattr fsetxattr getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr
    removexattr lremovexattr fremovexattr
"""
_ONLY_ON_ITSELF = "prlimit64 sched_setaffinity"
_LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 445, 446
_CLONE_NAMESPACES_OR_PARENT = 0x7E028000
# Not F_SETOWN, F_SETLEASE or F_NOTIFY, which reach other processes.
_FCNTLS = (*range(8), 36, 37, 38, 1030, 1032)
_IOCTLS = "TCGETS TIOCGWINSZ TIOCGPGRP FIONREAD FIONBIO FIOCLEX FIONCLEX"


def number_of(name: str) -> int:
    """Return a system call's number, which is negative if this architecture has no such call."""
    return int(seccomp.resolve_syscall(seccomp.Arch.NATIVE, name))


def supports_notifications() -> bool:
    return bool(seccomp.get_api() >= 5)


@cache
def compiled_filter(net: bool, landlock_abi: int, has_warden: bool = True) -> bytes:
    """Compile the filter. Without a warden, calls that need one are refused or have no effect."""
    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))

    def add(action: int, names: str, *conditions: seccomp.Arg) -> None:
        for name in names.split():
            with contextlib.suppress(OSError, ValueError):  # Unknown to this libseccomp.
                if number_of(name) >= 0:
                    rules.add_rule(action, name, *conditions)

    def equal(position: int, value: int) -> seccomp.Arg:
        return seccomp.Arg(position, seccomp.EQ, value)

    def masked(position: int, mask: int, value: int) -> seccomp.Arg:
        return seccomp.Arg(position, seccomp.MASKED_EQ, mask, value)

    allow, refuse = seccomp.ALLOW, seccomp.ERRNO(errno.EACCES)
    ignore = seccomp.ERRNO(0)
    add(allow, _ALLOWED)
    rules.add_rule(allow, _LANDLOCK_ADD_RULE)
    rules.add_rule(allow, _LANDLOCK_RESTRICT_SELF)
    add(allow, "clone", masked(0, _CLONE_NAMESPACES_OR_PARENT, 0))
    add(allow, _ONLY_ON_ITSELF, equal(0, 0))
    add(allow, "setpriority", equal(0, os.PRIO_PROCESS), equal(1, 0))
    for command in _FCNTLS:
        add(allow, "fcntl", equal(1, command))
    for request in _IOCTLS.split():
        add(allow, "ioctl", equal(1, getattr(termios, request)))
    add(seccomp.ERRNO(errno.EOPNOTSUPP), f"{_ATTRIBUTES} fallocate")
    add(seccomp.NOTIFY if has_warden else ignore, METADATA)

    # A call is one process group, so that one signal ends all of it. Leaving it seems to work.
    add(ignore, "setsid")
    add(seccomp.NOTIFY if has_warden else ignore, "setpgid")

    # A datagram pair could be pointed at any named socket.
    add(allow, "socketpair", equal(0, socket.AF_UNIX), masked(1, 0xF, socket.SOCK_STREAM))
    add(allow, "socketpair", equal(0, socket.AF_UNIX), masked(1, 0xF, socket.SOCK_SEQPACKET))
    add(refuse, "socket", equal(0, socket.AF_UNIX))
    for family in (socket.AF_INET, socket.AF_INET6):
        add(allow if net else refuse, "socket", equal(0, family))

    # What older kernels' Landlock cannot do: signals before ABI 6, truncation before ABI 3.
    if landlock_abi >= 6:
        add(allow, f"{SIGNALS} pidfd_send_signal")
    elif has_warden:
        add(seccomp.NOTIFY, SIGNALS)
    else:  # Signal 0 only asks whether a process exists.
        add(allow, "kill", equal(1, 0))
        add(ignore, "kill", seccomp.Arg(1, seccomp.NE, 0))
    if landlock_abi >= 3:
        add(allow, "open openat openat2 truncate")
    else:
        for name, flags in (("open", 1), ("openat", 2)):
            add(allow, name, masked(flags, os.O_TRUNC, 0))
            for mode in (os.O_WRONLY, os.O_RDWR):
                add(allow, name, masked(flags, os.O_TRUNC | os.O_ACCMODE, os.O_TRUNC | mode))

    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
