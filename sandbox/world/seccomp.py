"""The system calls that a trial may make. Any other fails with ENOSYS, so programs fall back.

This is an allow list, because each new kernel brings ways to open or change a file that the tracer does not
know. Left out on purpose: io_uring, clone3, fchmodat2 and the *xattrat calls (unseen by the tracer);
userfaultfd, memfd_secret, process_vm_writev and pidfd_getfd (they can mislead it); memfd_create and
System V memory (outside the memory limit and the diff); bpf, perf and keyrings. Foreign ABIs are killed.
"""

from typing import Any

_ORDINARY = """
accept accept4 access alarm arch_prctl bind brk capget capset chdir chmod chown clock_getres clock_gettime
clock_nanosleep close close_range connect copy_file_range creat dup dup2 dup3 epoll_create epoll_create1
epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 execve execveat exit exit_group faccessat
faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchown fchownat fcntl fdatasync fgetxattr flistxattr
flock fork fremovexattr fsetxattr fstat fstatfs fsync ftruncate futex futimesat get_mempolicy get_robust_list
getcpu getcwd getdents getdents64 getegid geteuid getgid getgroups getitimer getpeername getpgid getpgrp
getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid getsockname getsockopt
gettid gettimeofday getuid getxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch ioctl
ioprio_get kill lchown lgetxattr link linkat listen listxattr llistxattr lremovexattr lseek lsetxattr lstat
madvise membarrier mincore mkdir mkdirat mknod mknodat mlock mlockall mmap mprotect mremap msync munlock
munlockall munmap nanosleep newfstatat open openat openat2 pause personality pidfd_open pidfd_send_signal pipe
pipe2 poll ppoll prctl pread64 preadv preadv2 pselect6 pwrite64 pwritev pwritev2 read readahead readlink
readlinkat readv recvfrom recvmmsg recvmsg removexattr rename renameat renameat2 restart_syscall rmdir rseq
rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait
rt_tgsigqueueinfo sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam
sched_getscheduler sched_setaffinity sched_setparam sched_setscheduler sched_yield select sendfile sendmmsg
sendmsg sendto set_robust_list set_tid_address setfsgid setfsuid setgid setgroups setitimer setpgid
setpriority setregid setresgid setresuid setreuid setrlimit setsid setsockopt setuid setxattr shutdown
sigaltstack signalfd signalfd4 socketpair splice stat statfs statx symlink symlinkat sync_file_range syncfs
sysinfo tee tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create
timerfd_gettime timerfd_settime times tkill truncate umask uname unlink unlinkat utime utimensat utimes vfork
wait4 waitid write writev
"""
# The tracer needs the first two. The trial holds no capability that any of these needs, and can
# gain none; they get past the filter because a call that it refuses never reaches the tracer.
_SEEN_FAILING = """
ptrace process_vm_readv setns mount umount2 pivot_root chroot init_module finit_module kexec_load reboot
"""
# These are refused by name, since some Docker engines answer unlisted calls with EPERM, on which nothing falls back.
_ABSENT = """
clone3 io_uring_setup io_uring_enter io_uring_register fchmodat2 memfd_create memfd_secret userfaultfd shmget bpf
perf_event_open keyctl add_key request_key pidfd_getfd process_vm_writev
"""
# Linux's numbers, whatever system the oracle runs on. The families are unix, inet, inet6 and netlink.
_EPERM, _ENOSYS = 1, 38
_FAMILIES = (1, 2, 10, 16)
_NEW_LISTENER = 1 << 3
_INT = 0xFFFFFFFF
_CLONE_NEWUSER, _CLONE_UNTRACED = 0x10000000, 0x800000


def profile() -> dict[str, Any]:
    """Return the profile in the form of the OCI runtime specification."""
    return {
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrnoRet": _ENOSYS,
        "syscalls": [
            {"names": (_ORDINARY + _SEEN_FAILING).split(), "action": "SCMP_ACT_ALLOW"},
            *_without("clone", 0, _CLONE_NEWUSER, _CLONE_UNTRACED),
            *_without("unshare", 0, _CLONE_NEWUSER),
            # A listener could let calls go on without the tracer being told.
            *_without("seccomp", 1, _NEW_LISTENER),
            # A process may change only its own limits, never the tracer's.
            _when("prlimit64", 0, _INT, 0),
            # Other families, such as vsock, are not held in by a network namespace.
            *(_when("socket", 0, _INT, family) for family in _FAMILIES),
        ],
    }


def docker_profile() -> dict[str, Any]:
    whole = profile()
    whole["syscalls"].append({"names": _ABSENT.split(), "action": "SCMP_ACT_ERRNO", "errnoRet": _ENOSYS})
    return whole


def _when(call: str, index: int, mask: int, value: int) -> dict[str, Any]:
    condition = {"index": index, "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": int(value)}
    return {"names": [call], "action": "SCMP_ACT_ALLOW", "args": [condition]}


def _without(call: str, index: int, *flags: int) -> list[dict[str, Any]]:
    refusal = {"action": "SCMP_ACT_ERRNO", "errnoRet": _EPERM}
    return [_when(call, index, sum(flags), 0), *(_when(call, index, flag, flag) | refusal for flag in flags)]
