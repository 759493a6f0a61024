#include "service/syscall_filter.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"

#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>

namespace gpuvm::service {
namespace {

/// These are allowed with any arguments. The driver listens on a Unix socket, which the worker's network namespace
/// keeps from everybody else. Without sendmsg, a worker cannot hand its device memory to another process.
constexpr std::string_view plain_calls = R"(
    brk mmap munmap mremap mprotect madvise mincore msync mlock munlock membarrier memfd_create
    get_mempolicy set_mempolicy mbind
    open openat creat close read readv pread64 write writev pwrite64 lseek ioctl dup dup2 dup3 flock fsync fdatasync
    ftruncate fallocate stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2
    readlink readlinkat getdents64 getcwd mkdir mkdirat rmdir unlink unlinkat rename renameat utimensat fchmod umask
    pipe pipe2 eventfd2 poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    timerfd_create timerfd_settime
    bind listen connect shutdown getsockname getsockopt setsockopt sendto recvfrom recvmsg
    futex set_robust_list rseq exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigtimedwait sigaltstack pause
    nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times getrusage
    sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_getscheduler
    sched_get_priority_min sched_get_priority_max getpriority getcpu
    getpid getppid gettid getuid geteuid getgid getegid getrlimit uname sysinfo getrandom)";

/// A client of MPS passes descriptors to the server.
constexpr std::string_view mps_worker_calls = "sendmsg";
constexpr std::string_view mps_daemon_calls = R"(
    sendmsg accept accept4 getpeername chmod fchmodat mknod mknodat chdir signalfd4 rt_sigsuspend
    fork vfork execve wait4 waitid pidfd_open kill tgkill close_range arch_prctl set_tid_address
    setuid setgid setresuid setresgid getresuid getresgid getgroups capget prctl fcntl)";

void require_seccomp(int result) {
    if (result < 0) {
        errno = -result;
        throw errno_error("install the worker's seccomp filter");
    }
}

class SyscallFilter {
public:
    SyscallFilter() { require_seccomp(context_ ? 0 : -ENOMEM); }

    /// Adds a rule, unless this architecture has no such call.
    void add(std::string_view name, std::uint32_t action, std::optional<scmp_arg_cmp> condition = {}) {
        if (const int number = seccomp_syscall_resolve_name(std::string(name).c_str()); number >= 0) {
            require_seccomp(seccomp_rule_add_array(context_.get(), action, number, condition ? 1 : 0,
                                                   condition ? &*condition : nullptr));
        }
    }

    void allow(std::string_view names) {
        for (const std::string_view name : words(names)) {
            add(name, SCMP_ACT_ALLOW);
        }
    }

    /// Allows a call if its argument of that index, which is an int, has one of the values.
    void allow_if(std::string_view name, unsigned index, std::initializer_list<int> values) {
        for (const int value : values) {
            add(name, SCMP_ACT_ALLOW,
                scmp_arg_cmp{index, SCMP_CMP_MASKED_EQ, UINT32_MAX, static_cast<std::uint32_t>(value)});
        }
    }

    void load() {
        // On older kernels, a filter would otherwise slow the worker down with a defence against Spectre v4. That is
        // meant for untrusted code inside the process.
        seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_SSB, 1);
        seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_TSYNC, 1);
        require_seccomp(seccomp_load(context_.get()));
    }

private:
    std::unique_ptr<void, void (*)(void*)> context_{seccomp_init(SCMP_ACT_ERRNO(EPERM)), seccomp_release};
};

} // namespace

void allow_only(std::string_view calls) {
    SyscallFilter filter;
    filter.allow(calls);
    filter.load();
}

void install_syscall_filter(FilterFor process) {
    SyscallFilter filter;
    filter.allow(plain_calls);
    filter.allow_if("prlimit64", 0, {0});
    filter.allow_if("socket", 0, {AF_UNIX});
    filter.allow_if("socketpair", 0, {AF_UNIX});
    // A filter cannot read the flags of clone3. With this error, glibc starts its threads by clone instead.
    filter.add("clone3", SCMP_ACT_ERRNO(ENOSYS));
    constexpr scmp_datum_t namespaces =
        CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;
    if (process == FilterFor::mps_daemon) {
        filter.allow(mps_daemon_calls);
        filter.add("clone", SCMP_ACT_ALLOW, scmp_arg_cmp{0, SCMP_CMP_MASKED_EQ, namespaces, 0});
        // These seem to succeed and do nothing, so that one signal to the process group reaches every program of MPS.
        filter.add("setsid", SCMP_ACT_ERRNO(0));
        filter.add("setpgid", SCMP_ACT_ERRNO(0));
        filter.load();
        return;
    }
    if (process == FilterFor::mps_worker) {
        filter.allow(mps_worker_calls);
    }
    filter.add("clone", SCMP_ACT_ALLOW, scmp_arg_cmp{0, SCMP_CMP_MASKED_EQ, CLONE_THREAD | namespaces, CLONE_THREAD});
    for (const char* name : {"kill", "tgkill", "process_vm_readv"}) {
        filter.allow_if(name, 0, {getpid()});
    }
    filter.allow_if("prctl", 0, {PR_SET_NAME, PR_GET_NAME, PR_SET_TIMERSLACK, PR_GET_TIMERSLACK});
    filter.allow_if("fcntl", 1,
                    {F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_GETLK, F_SETLK, F_SETLKW,
                     F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_ADD_SEALS});
    filter.load();
}

} // namespace gpuvm::service
