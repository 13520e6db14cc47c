// Starts a scout that the job cannot notice.
//
// The job makes the copy with a bare clone, so no library's fork handler runs in it. The handlers
// run in the scout instead, once it is confined (handlers.c). Until then the scout takes no lock
// and does not allocate, since another thread of the job may have held any lock at the clone.
#include "scout.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define STACK (1 << 18)
#define YIELDING_NICENESS 10  // a tenth of a core that the job wants too
#define START_LIMIT (2 * SECOND)

// One call of gofetch_scout.
struct launch {
    const struct terms *terms;
    struct start *start;
    pid_t job;
    char *stacks;  // of the middle process, of the scout until it is confined, and of its watchdog
    jmp_buf caller;
};

static void signal_job(struct start *start, uint32_t state) {
    STORE(start->state, state);
    SYS(futex, &start->state, FUTEX_WAKE, 1);
}

static int become_scout(void *argument) {
    struct launch *launch = argument;
    scouting = true;
    // The kernel shares cores out among sessions first, so a priority counts only within the job's.
    launch->terms->yields ? SYS(setpgid, 0, 0) : SYS(setsid, 0);
    SYS(prctl, PR_SET_NAME, "gofetch-scout");
    SYS(prlimit64, 0, RLIMIT_CORE, (&(struct rlimit){1, 1}));  // 1 also stops dumps to a pipe
    int score = SYS(openat, AT_FDCWD, "/proc/self/oom_score_adj", O_WRONLY);
    if (score >= 0) SYS(write, score, "1000", 4), SYS(close, score);  // if memory runs out, the scout goes first
    bool isolated = start_timers(launch->terms->lifetime) && isolate_descriptors() && isolate_memory(launch->start) &&
                    watch_faults() && start_watchdog(launch->terms, launch->start, launch->job, launch->stacks + 3 * STACK);
    uint32_t state = !isolated ? NOT_STARTED : confine(launch->terms->threads) ? READY : NO_SECCOMP;
    signal_job(launch->start, state);
    if (state != READY) SYS(exit_group, 0);
    _longjmp(launch->caller, 1);
}

// The scout's parent shares the job's memory and descriptors, and ends at once and without a signal.
// So only one address space is copied, and the job sees neither a child nor a SIGCHLD.
static int middle(void *argument) {
    struct launch *launch = argument;
    STORE(launch->start->pid, clone(become_scout, launch->stacks + 2 * STACK, SIGCHLD, launch));
    return 0;
}

// The job waits until the scout has its own offsets and memory, which the job could otherwise move first.
static uint32_t await(struct start *start) {
    if (start->pid <= 0) return NOT_STARTED;
    for (int64_t limit = clock_now() + START_LIMIT; LOAD(start->state) == STARTING && clock_now() < limit;)
        SYS(futex, &start->state, FUTEX_WAIT, STARTING, (&(struct timespec){.tv_nsec = SECOND / 20}));
    uint32_t state = LOAD(start->state);
    if (state != STARTING) return state;
    SYS(kill, start->pid, SIGKILL);
    return NOT_STARTED;
}

static uint32_t make_copy(struct launch *launch) {
    launch->stacks = sys_map(3 * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1);
    if (!launch->stacks) return NOT_STARTED;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = clone(middle, launch->stacks + STACK, CLONE_VM | CLONE_FILES | CLONE_VFORK, launch);
    if (pid > 0) SYS(wait4, pid, NULL, __WALL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    SYS(munmap, launch->stacks, 3 * STACK);
    return await(launch->start);
}

static void enter_scout(const struct terms *terms, struct start *start) {
    sigset_t blocked;
    sigfillset(&blocked);
    int needed[] = {SIGSYS, SIGSEGV, SIGBUS, TICK_SIGNAL};
    for (size_t i = 0; i < COUNT_OF(needed); i++) sigdelset(&blocked, needed[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    if (terms->handlers) run_fork_handlers(start);
    if (!forbid_forks()) SYS(exit_group, 0);
    reopen_unlocked();
    terms->after_fork();
    if (terms->yields) SYS(setpriority, PRIO_PROCESS, 0, 20 - SYS(getpriority, PRIO_PROCESS, 0) + YIELDING_NICENESS);
}

// Call with the GIL held. Returns 0 in the scout, and in the job an enum start_state. No Python code
// runs in the job meanwhile, so no signal handler does. The mapping at start stays shared.
EXPORT int gofetch_scout(const struct terms *terms, struct start *start) {
    struct launch launch = {.terms = terms, .start = start, .job = SYS(getpid, 0)};
    if (_setjmp(launch.caller)) return enter_scout(terms, start), 0;
    terms->call(terms->lock_imports);
    start->written = written_on_fuse();
    uint32_t state = start->written >= 0 ? WRITES_ON_FUSE : make_copy(&launch);
    terms->call(terms->unlock_imports);
    return state;
}
