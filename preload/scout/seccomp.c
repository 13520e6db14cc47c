// The scout's system calls. A seccomp filter allows those that cannot affect anything outside the
// scout, pretends that the common harmful ones succeeded, and refuses the rest. Calls on files
// trap into this file, whatever library makes them, and Python is asked what to do with each path.
#include "scout.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <ucontext.h>

#ifdef __x86_64__
#define ARCHITECTURE AUDIT_ARCH_X86_64
#define LEGACY(...) __VA_ARGS__,
#define ARGUMENTS(c) {c.gregs[REG_RDI], c.gregs[REG_RSI], c.gregs[REG_RDX], c.gregs[REG_R10], c.gregs[REG_R8], c.gregs[REG_R9]}
#define RESULT(c) c.gregs[REG_RAX]
#else
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#define LEGACY(...)
#define ARGUMENTS(c) {c.regs[0], c.regs[1], c.regs[2], c.regs[3], c.regs[4], c.regs[5]}
#define RESULT(c) c.regs[0]
#endif

#define FORK_FLAG CLONE_CHILD_SETTID  // of libc's clones, only fork's has it

static const int allowed[] = {
    LEGACY(SYS_poll, SYS_select, SYS_pipe, SYS_readlink, SYS_getdents, SYS_epoll_wait, SYS_time)
    SYS_futex, SYS_rt_sigreturn, SYS_brk, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_mincore, SYS_fstat,
    SYS_getcwd, SYS_getpid, SYS_gettid, SYS_getppid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getrandom,
    SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_times, SYS_getrusage, SYS_getrlimit, SYS_uname, SYS_sysinfo,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_sigaltstack, SYS_restart_syscall, SYS_sched_yield, SYS_sched_getaffinity,
    SYS_getcpu, SYS_set_robust_list, SYS_rseq, SYS_getdents64, SYS_readlinkat, SYS_statfs, SYS_fstatfs, SYS_chdir,
    SYS_umask, SYS_pipe2, SYS_socketpair, SYS_eventfd2, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_ppoll,
    SYS_pselect6, SYS_memfd_create, SYS_getsockname, SYS_getsockopt, SYS_recvfrom, SYS_exit, SYS_exit_group,
};

static const int pretended[] = {
    LEGACY(SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename, SYS_chmod, SYS_link, SYS_symlink, SYS_utime, SYS_utimes, SYS_alarm)
    SYS_mkdirat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_fchmod, SYS_fchmodat, SYS_linkat, SYS_symlinkat,
    SYS_utimensat, SYS_truncate, SYS_flock, SYS_fsync, SYS_fdatasync, SYS_msync,
    SYS_fadvise64, SYS_readahead, SYS_connect, SYS_setsockopt, SYS_shutdown, SYS_nanosleep, SYS_clock_nanosleep,
    SYS_setitimer, SYS_kill, SYS_sched_setaffinity, SYS_setpriority, SYS_prctl,
};

static const int trapped[] = {
    LEGACY(SYS_open, SYS_stat, SYS_lstat, SYS_access, SYS_dup2)
    SYS_openat, SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_read, SYS_pread64, SYS_readv, SYS_preadv, SYS_lseek,
    SYS_write, SYS_pwrite64, SYS_writev, SYS_close, SYS_dup, SYS_dup3, SYS_fcntl, SYS_socket, SYS_sendto, SYS_sendmsg,
    SYS_prlimit64, SYS_ftruncate, SYS_fallocate,
};

// What Python may answer about a path. Any other negative number is minus an error number, and any
// other is a descriptor: the result of an open, or the file to stat instead. ABORT_WITH minus a
// descriptor aborts too, but lets the native call finish on that file, for libraries whose errors are slow.
enum { GO_AHEAD = -100000, ABORT = -100001, ABORT_WITH = -200000 };
enum { OPENS, STATS, STATS_LINK };

static int (*consult)(int kind, const char *path);
static int (*interrupt)(int signal);
static int aborted;  // 0, or the answer that aborted the call
static __thread bool consulting;

#define MOST_SLEEPS 20000
// The sleeps that are left until the dataset's call next asks for a file, or 0 in a thread that makes no such call.
static __thread unsigned sleeps_left;

// From now on paths go to the callback, if there is one. On ABORT the call fails and
// raise_in_python is given SIGUSR1, whose Python handler is to throw.
EXPORT void gofetch_consult(int (*callback)(int, const char *), int (*raise_in_python)(int)) {
    consult = callback, interrupt = raise_in_python, aborted = 0, sleeps_left = callback ? MOST_SLEEPS : 0;
}

// A scout's sleeps return at once, so one that polls for a thread of the job's would keep a core busy to its end.
void scout_sleeps(void) {
    if (scouting && sleeps_left && !--sleeps_left) SYS(exit_group, 0);
}

EXPORT int gofetch_open(const char *path) { return redirect_open_for_scout(path, INT64_MAX); }

EXPORT int gofetch_open_stand_in(const char *path, int64_t most_at_source) { return redirect_open_for_scout(path, most_at_source); }

static int decide(int kind, int folder, const char *path) {
    struct name name;
    if (!consult || consulting || !path_normalize(&name, folder, path)) return GO_AHEAD;
    if (sleeps_left) sleeps_left = MOST_SLEEPS;
    if (!aborted) {
        consulting = true;
        int answer = consult(kind, name.text);
        consulting = false;
        if (answer > ABORT) return answer;
        aborted = answer;
    }
    interrupt(SIGUSR1);
    if (aborted == ABORT) return -EIO;
    if (kind != OPENS) return ABORT_WITH - aborted;
    return SYS(openat, AT_FDCWD, fd_path(ABORT_WITH - aborted).text, O_RDONLY);
}

static struct borrowed *loan(long fd) {
    return (unsigned)fd < SCOUT_DESCRIPTORS && borrowed[(unsigned)fd].active ? &borrowed[(unsigned)fd] : NULL;
}

static long lend(long fd, struct borrowed terms) {
    if (fd >= SCOUT_DESCRIPTORS && terms.active) return SYS(close, fd), -EMFILE;
    if (fd >= 0 && fd < SCOUT_DESCRIPTORS) borrowed[fd] = terms;
    return fd;
}

static long duplicate(long old, long fd) { return lend(fd, loan(old) ? *loan(old) : (struct borrowed){0}); }

// Opening a pipe or a device can itself have an effect.
static bool harmless(int folder, const char *path) {
    struct stat info;
    if (SYS(newfstatat, folder, path, &info, 0) < 0 || S_ISREG(info.st_mode) || S_ISDIR(info.st_mode)) return true;
    return S_ISCHR(info.st_mode) && info.st_rdev >> 8 == 1;  // null, zero, urandom
}

static long open_file(int folder, const char *path, int flags) {
    bool writes = (flags & O_ACCMODE) != O_RDONLY || flags & (O_CREAT | O_TRUNC);
    if (writes) {
        bool reads_old = (flags & O_ACCMODE) != O_WRONLY && !(flags & (O_TRUNC | O_EXCL | O_DIRECTORY));
        long fd = reads_old && harmless(folder, path) ? SYS(openat, folder, path, O_RDONLY) : -1;
        return fd >= 0 ? lend(fd, (struct borrowed){.active = true}) : SYS(memfd_create, "scratch", 0);
    }
    int answer = flags & (O_DIRECTORY | O_PATH) ? GO_AHEAD : decide(OPENS, folder, path);
    if (answer != GO_AHEAD) return answer;
    return flags & O_PATH || harmless(folder, path) ? SYS(openat, folder, path, flags) : -EPERM;
}

static int decide_stat(int folder, const char *path, int flags) {
    return decide(flags & AT_SYMLINK_NOFOLLOW ? STATS_LINK : STATS, folder, path);
}

static long stat_file(int folder, const char *path, struct stat *out, int flags) {
    int answer = decide_stat(folder, path, flags);
    if (answer == GO_AHEAD) return SYS(newfstatat, folder, path, out, flags);
    return answer < 0 ? answer : SYS(newfstatat, answer, "", out, AT_EMPTY_PATH);
}

static long access_file(int folder, const char *path, int mode) {
    int answer = decide(STATS, folder, path);
    return answer == GO_AHEAD ? SYS(faccessat, folder, path, mode) : answer < 0 ? answer : 0;
}

// An offset of -1 stands for the descriptor's own.
static long read_borrowed(int fd, const struct iovec *parts, long count, int64_t offset) {
    struct borrowed *file = loan(fd);
    int64_t from = offset < 0 ? file->offset : offset;
    long got = iovec_length(parts, count);
    struct stat info;
    if (file->watch && SYS(fstat, fd, &info) == 0 && got > info.st_size - from) got = info.st_size - from;  // zeros end where the file does
    if (file->watch && got > 0 && watched_read(file->watch - 1, from, got)) {
        while (count-- > 0) memset(parts[count].iov_base, 0, parts[count].iov_len);
    } else {
        got = SYS(preadv, fd, parts, count, from, 0);
    }
    if (offset < 0 && got > 0) file->offset += got;
    return got;
}

static long seek_borrowed(int fd, int64_t offset, int whence) {
    struct stat info;
    if (whence == SEEK_CUR) {
        offset += loan(fd)->offset;
    } else if (whence == SEEK_END && SYS(fstat, fd, &info) == 0) {
        offset += info.st_size;
    } else if (whence != SEEK_SET) {
        return -EINVAL;
    }
    return offset < 0 ? -EINVAL : (loan(fd)->offset = offset);
}

static long control(int fd, int command, long argument) {
    if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) return duplicate(fd, SYS(fcntl, fd, command, argument));
    bool harmless = command == F_GETFD || command == F_SETFD || command == F_GETFL || (command == F_SETFL && !loan(fd));
    return harmless ? SYS(fcntl, fd, command, argument) : 0;
}

static long answer_call(int number, const long a[6]) {
#define PASS_ON raw_syscall(a[0], a[1], a[2], a[3], a[4], a[5], number)
    struct iovec one = {(void *)a[1], a[2]};
    switch (number) {
#ifdef __x86_64__
    case SYS_open: return open_file(AT_FDCWD, (char *)a[0], a[1]);
    case SYS_stat: return stat_file(AT_FDCWD, (char *)a[0], (void *)a[1], 0);
    case SYS_lstat: return stat_file(AT_FDCWD, (char *)a[0], (void *)a[1], AT_SYMLINK_NOFOLLOW);
    case SYS_access: return access_file(AT_FDCWD, (char *)a[0], a[1]);
    case SYS_dup2:
#endif
    case SYS_dup:
    case SYS_dup3: return duplicate(a[0], PASS_ON);
    case SYS_openat: return open_file(a[0], (char *)a[1], a[2]);
    case SYS_newfstatat: return stat_file(a[0], (char *)a[1], (void *)a[2], a[3]);
    case SYS_faccessat: return access_file(a[0], (char *)a[1], a[2]);
    case SYS_statx: {
        int answer = decide_stat(a[0], (char *)a[1], a[2]);
        return answer == GO_AHEAD ? PASS_ON : answer < 0 ? answer : SYS(statx, answer, "", AT_EMPTY_PATH, a[3], a[4]);
    }
    case SYS_read: return loan(a[0]) ? read_borrowed(a[0], &one, 1, -1) : PASS_ON;
    case SYS_pread64: return loan(a[0]) ? read_borrowed(a[0], &one, 1, a[3]) : PASS_ON;
    case SYS_readv: return loan(a[0]) ? read_borrowed(a[0], (void *)a[1], a[2], -1) : PASS_ON;
    case SYS_preadv: return loan(a[0]) ? read_borrowed(a[0], (void *)a[1], a[2], a[3]) : PASS_ON;
    case SYS_lseek: return loan(a[0]) ? seek_borrowed(a[0], a[1], a[2]) : PASS_ON;
    // Any descriptor that is not borrowed is the scout's own, or /dev/null.
    case SYS_write:
    case SYS_pwrite64: return loan(a[0]) ? a[2] : PASS_ON;
    case SYS_writev: return loan(a[0]) ? (long)iovec_length((void *)a[1], a[2]) : PASS_ON;
    case SYS_ftruncate:
    case SYS_fallocate: return loan(a[0]) ? 0 : PASS_ON;
    case SYS_close: return lend((int)a[0], (struct borrowed){0}), PASS_ON;
    case SYS_fcntl: return control(a[0], a[1], a[2]);
    case SYS_ioctl: return loan(a[0]) ? 0 : PASS_ON;  // FIONBIO, as for an event loop's own sockets
    case SYS_socket: return SYS(openat, AT_FDCWD, "/dev/null", O_RDWR);
    case SYS_sendto: {  // the only sockets are the pairs that the scout has made, as to wake an event loop
        long sent = SYS(sendto, a[0], a[1], a[2], a[3] | MSG_DONTWAIT, NULL, 0);
        return sent < 0 ? a[2] : sent;
    }
    case SYS_sendmsg: return iovec_length(((struct msghdr *)a[1])->msg_iov, ((struct msghdr *)a[1])->msg_iovlen);
    case SYS_prlimit64: return SYS(prlimit64, a[0], a[1], NULL, a[3]);
    case SYS_mmap: return SYS(mmap, a[0], a[1], a[2], (a[3] & ~MAP_TYPE) | MAP_PRIVATE, a[4], a[5]);
    default: return -EPERM;
    }
}

static void on_trap(int signal, siginfo_t *info, void *context) {
    (void)signal;
    int saved = errno;
    ucontext_t *state = context;
    const long arguments[6] = ARGUMENTS(state->uc_mcontext);
    RESULT(state->uc_mcontext) = answer_call(info->si_syscall, arguments);
    errno = saved;
}

struct filter {
    struct sock_filter steps[512];
    unsigned short length;
};

static void step(struct filter *f, uint16_t code, uint32_t value, uint8_t if_true, uint8_t if_false) {
    f->steps[f->length++] = (struct sock_filter){code, if_true, if_false, value};
}

static void load(struct filter *f, size_t offset) { step(f, BPF_LD | BPF_W | BPF_ABS, offset, 0, 0); }

static void give(struct filter *f, uint32_t action) { step(f, BPF_RET | BPF_K, action, 0, 0); }

static void unless_equal_skip(struct filter *f, uint32_t value, int steps) { step(f, BPF_JMP | BPF_JEQ | BPF_K, value, 0, steps); }

static void rule(struct filter *f, const int *calls, size_t count, uint32_t action) {
    for (size_t i = 0; i < count; i++) unless_equal_skip(f, calls[i], 1), give(f, action);
}

static void rule_by_flag(struct filter *f, int call, int argument, uint32_t flag, uint32_t with, uint32_t without) {
    unless_equal_skip(f, call, 4);
    load(f, offsetof(struct seccomp_data, args) + argument * sizeof(uint64_t));
    step(f, BPF_JMP | BPF_JSET | BPF_K, flag, 0, 1);
    give(f, with), give(f, without);
}

static bool install(struct filter *f) {
    struct sock_fprog program = {f->length, f->steps};
    return SYS(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

// Until forbid_forks, libc's fork returns 0 and makes no process.
bool confine(bool threads) {
    static struct filter f;
    uintptr_t own = (uintptr_t)raw_syscall_return;
    load(&f, offsetof(struct seccomp_data, arch));
    step(&f, BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0), give(&f, SECCOMP_RET_ERRNO | ENOSYS);
    load(&f, offsetof(struct seccomp_data, instruction_pointer)), unless_equal_skip(&f, own, 3);
    load(&f, offsetof(struct seccomp_data, instruction_pointer) + 4), unless_equal_skip(&f, own >> 32, 1);
    give(&f, SECCOMP_RET_ALLOW);
    load(&f, offsetof(struct seccomp_data, nr));
    rule(&f, trapped, COUNT_OF(trapped), SECCOMP_RET_TRAP);
    rule(&f, allowed, COUNT_OF(allowed), SECCOMP_RET_ALLOW);
    rule(&f, pretended, COUNT_OF(pretended), SECCOMP_RET_ERRNO | 0);
    unless_equal_skip(&f, SYS_ioctl, 4);
    load(&f, offsetof(struct seccomp_data, args) + sizeof(uint64_t));
    unless_equal_skip(&f, FIONBIO, 1), give(&f, SECCOMP_RET_TRAP), give(&f, SECCOMP_RET_ERRNO | ENOTTY);
    rule_by_flag(&f, SYS_mmap, 3, MAP_SHARED, SECCOMP_RET_TRAP, SECCOMP_RET_ALLOW);
    unless_equal_skip(&f, SYS_clone, 6);
    load(&f, offsetof(struct seccomp_data, args));
    step(&f, BPF_JMP | BPF_JSET | BPF_K, CLONE_THREAD, 0, 1), give(&f, threads ? SECCOMP_RET_ALLOW : SECCOMP_RET_ERRNO | EAGAIN);
    step(&f, BPF_JMP | BPF_JSET | BPF_K, FORK_FLAG, 0, 1), give(&f, SECCOMP_RET_ERRNO | 0);
    give(&f, SECCOMP_RET_ERRNO | EPERM);
    give(&f, SECCOMP_RET_ERRNO | ENOSYS);  // libc then tries the older call, such as clone for clone3

    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_NODEFER};
    return sigaction(SIGSYS, &action, NULL) == 0 && SYS(prctl, PR_SET_NO_NEW_PRIVS, 1) == 0 && install(&f);
}

// Where two filters give an error number, the later one's counts.
bool forbid_forks(void) {
    static struct filter f;
    load(&f, offsetof(struct seccomp_data, nr));
    rule_by_flag(&f, SYS_clone, 0, FORK_FLAG, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
    give(&f, SECCOMP_RET_ALLOW);
    return install(&f);
}
