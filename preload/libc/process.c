// Wrappers for the calls that start, end and wait for programs. They leave arguments, environment and status alone.
#include "wrap.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

// The new program is not followed until the interposer has started in it. An exec that returns has failed.
#define EXEC(pass_on)                 \
    {                                 \
        inherit_offer_all();          \
        children_set_followed(false); \
        int result = pass_on;         \
        children_set_followed(true);  \
        return result;                \
    }

typedef char *const *words;

WRAP(int, execve, const char *path, words arguments, words variables) EXEC(NEXT(execve)(path, arguments, variables))
WRAP(int, execv, const char *path, words arguments) EXEC(NEXT(execv)(path, arguments))
WRAP(int, execvp, const char *file, words arguments) EXEC(NEXT(execvp)(file, arguments))
WRAP(int, execvpe, const char *file, words arguments, words variables) EXEC(NEXT(execvpe)(file, arguments, variables))
WRAP(int, fexecve, int fd, words arguments, words variables) EXEC(NEXT(fexecve)(fd, arguments, variables))
WRAP(int, execveat, int at, const char *path, words arguments, words variables, int flags)
EXEC(NEXT_OR_SYS(execveat, at, path, arguments, variables, flags))

// Gathers the arguments up to the NULL into an array, and leaves the list at what follows.
#define EXEC_LIST(name, pass_on)                                                            \
    WRAP(int, name, const char *path, char *first, ...) {                                   \
        va_list rest;                                                                       \
        size_t count = 1;                                                                   \
        va_start(rest, first);                                                              \
        for (char *word = first; word; word = va_arg(rest, char *)) count++;                \
        va_end(rest);                                                                       \
        char *arguments[count];                                                             \
        va_start(rest, first);                                                              \
        for (size_t i = 0; i < count; i++) arguments[i] = i ? va_arg(rest, char *) : first; \
        int result = pass_on;                                                               \
        va_end(rest);                                                                       \
        return result;                                                                      \
    }

EXEC_LIST(execl, wrap_execv(path, arguments))
EXEC_LIST(execlp, wrap_execvp(path, arguments))
EXEC_LIST(execle, wrap_execve(path, arguments, va_arg(rest, words)))

// Returns libc's vfork. The child would overwrite a wrapper's frame, so the wrapper jumps there and leaves none.
__attribute__((used)) void *vfork_prepare(void) {
    struct next *next = NEXT_ENTRY(vfork);
    if (!LOAD(next->resolved)) next_resolve(next);
    files_before_vfork();
    return next->address;
}

__asm__(
    ".text\n"
    ".globl vfork\n"
    ".type vfork, %function\n"
    ".balign 4\n"
    "vfork:\n"
#ifdef __x86_64__
    ".byte 0xf3, 0x0f, 0x1e, 0xfa\n"  // endbr64, which old assemblers lack
    "push %rax\n"
    "call vfork_prepare\n"
    "pop %rcx\n"
    "jmp *%rax\n"
#else
    "hint 34\n"  // bti c, likewise
    "stp x29, x30, [sp, -16]!\n"
    "bl vfork_prepare\n"
    "ldp x29, x30, [sp], 16\n"
    "mov x16, x0\n"
    "br x16\n"
#endif
    ".size vfork, . - vfork\n");

// Its child may share this memory, and not the descriptors, for any length of time.
WRAP(int, clone, int (*start)(void *), void *stack, int flags, void *argument, ...) {
    va_list rest;
    va_start(rest, argument);
    void *parent_id = va_arg(rest, void *), *tls = va_arg(rest, void *), *child_id = va_arg(rest, void *);
    va_end(rest);
    if (flags & CLONE_VM && !(flags & CLONE_FILES)) files_set_vforks_seen(false);
    return NEXT(clone)(start, stack, flags, argument, parent_id, tls, child_id);
}

// The open itself is made inside libc, in the child.
WRAP(int, posix_spawn_file_actions_addopen, void *actions, int fd, const char *path, int flags, mode_t mode) {
    if ((flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC) changes_before_write(AT_FDCWD, path);
    return NEXT(posix_spawn_file_actions_addopen)(actions, fd, path, flags, mode);
}

WRAP(int, posix_spawn_file_actions_adddup2, void *actions, int fd, int to) {
    inherit_offer(fd);
    return NEXT(posix_spawn_file_actions_adddup2)(actions, fd, to);
}

// These make their exec inside libc.
#define SPAWN(name)                                                                                                              \
    WRAP(int, name, pid_t *pid, const char *path, const void *actions, const void *settings, words arguments, words variables) { \
        inherit_offer_all();                                                                                                     \
        return NEXT(name)(pid, path, actions, settings, arguments, variables);                                                   \
    }

SPAWN(posix_spawn)
SPAWN(posix_spawnp)

WRAP(FILE *, popen, const char *command, const char *mode) { return inherit_offer_all(), NEXT(popen)(command, mode); }

static pid_t waited(pid_t pid) { return child_waited_for(pid), pid; }

WRAP(pid_t, wait, int *status) { return waited(NEXT(wait)(status)); }
WRAP(pid_t, waitpid, pid_t pid, int *status, int options) { return waited(NEXT(waitpid)(pid, status, options)); }
WRAP(pid_t, wait3, int *status, int options, void *usage) { return waited(NEXT(wait3)(status, options, usage)); }
WRAP(pid_t, wait4, pid_t pid, int *status, int options, void *usage) { return waited(NEXT(wait4)(pid, status, options, usage)); }

WRAP(int, waitid, int type, unsigned id, siginfo_t *child, int options) {
    int result = NEXT(waitid)(type, id, child, options);
    if (result == 0 && child) child_waited_for(child->si_pid);
    return result;
}

static int shell_ended(int status) { return shell_waited_for(), status; }

WRAP(int, system, const char *command) { return inherit_offer_all(), shell_ended(NEXT(system)(command)); }
WRAP(int, pclose, FILE *stream) { return shell_ended(NEXT(pclose)(stream)); }

// A DataLoader's workers end this way, which runs no destructor.
WRAP(void, _exit, int status) {
    usage_report_all();
    NEXT(_exit)(status);
}
