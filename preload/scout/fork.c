// Starts a scout that the job cannot notice, and ends it.
#include "scout.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucontext.h>

#define STACK (1 << 20)
#define START_LIMIT (2 * SECOND)
#define WATCH_SIGNAL (SIGRTMAX - 1)

enum { STARTING, READY, REFUSED };

// The start of the mapping that job and scout keep sharing.
struct start {
    uint32_t state;
    pid_t pid;
    int64_t dismissed;  // set by the job once it has no more use for the scout
};

// CPython's PyOS_BeforeFork, PyOS_AfterFork_Parent and PyOS_AfterFork_Child.
struct interpreter {
    void (*before)(void), (*parent)(void), (*child)(void);
};

// One call of fork() for a scout.
struct launch {
    struct start *start;
    int64_t lifetime;
    char *stacks;  // the job's while it waits, and the middle process's first
    ucontext_t forking, waiting;
    sigset_t signals;
    bool detached, lingers;
};

static pid_t job;
static const struct start *own_start;
static __thread struct launch *launch;

static bool single_threaded(void) {
    struct stat threads;
    return SYS(newfstatat, AT_FDCWD, "/proc/self/task", &threads, 0) == 0 && threads.st_nlink == 3;
}

// Whether the interrupted thread was in a futex call with no time limit, which is about to be restarted.
static bool waits_for_ever(const mcontext_t *m) {
#ifdef __x86_64__
    return m->gregs[REG_RAX] == SYS_futex && !m->gregs[REG_R10] && !memcmp((void *)m->gregs[REG_RIP], "\x0f\x05", 2);
#else
    return m->regs[8] == SYS_futex && !m->regs[3] && *(uint32_t *)m->pc == 0xd4000001;
#endif
}

// A lock that another thread or a worker held at the fork is never released here.
static bool deadlocked(const ucontext_t *context) {
    static int ticks;
    ticks = waits_for_ever(&context->uc_mcontext) ? ticks + 1 : 0;
    return ticks >= 2 && single_threaded();
}

static void end_if_useless(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    if (LOAD(own_start->dismissed) || SYS(kill, job, 0) < 0 || deadlocked(context)) SYS(exit_group, 0);
}

static bool set_timer(int signal, int64_t after, bool repeat) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
    struct timespec time = {after / SECOND, after % SECOND};
    struct itimerspec setting = {.it_value = time, .it_interval = repeat ? time : (struct timespec){0, 0}};
    int timer;
    return SYS(timer_create, CLOCK_MONOTONIC, &event, &timer) == 0 && SYS(timer_settime, timer, 0, &setting) == 0;
}

static bool become_scout(int64_t lifetime, const void *keep) {
    scouting = true, own_start = keep;
    SYS(setsid, 0);
    SYS(prctl, PR_SET_NAME, "gofetch-scout");
    SYS(prlimit64, 0, RLIMIT_CORE, (&(struct rlimit){1, 1}));  // 1 also stops dumps to a pipe
    int score = SYS(openat, AT_FDCWD, "/proc/self/oom_score_adj", O_WRONLY);
    if (score >= 0) SYS(write, score, "1000", 4), SYS(close, score);  // if memory runs out, the scout goes first
    struct sigaction watch = {.sa_sigaction = end_if_useless, .sa_flags = SA_SIGINFO | SA_RESTART};
    return sigaction(WATCH_SIGNAL, &watch, NULL) == 0 && set_timer(SIGKILL, lifetime, false) &&
           set_timer(WATCH_SIGNAL, SECOND / 10, true) && isolate_descriptors() && isolate_memory(keep) && watch_faults();
}

static void signal_job(struct start *start, uint32_t state) {
    STORE(start->state, state);
    SYS(futex, &start->state, FUTEX_WAKE, 1);
}

// The job waits until the scout has its own offsets and memory, which the job could otherwise move first.
static bool await(struct start *start) {
    if (start->pid <= 0) return false;
    for (int64_t limit = now() + START_LIMIT; LOAD(start->state) == STARTING && now() < limit;)
        SYS(futex, &start->state, FUTEX_WAIT, STARTING, (&(struct timespec){.tv_nsec = SECOND / 20}));
    return LOAD(start->state) == READY;
}

// The job calls fork(), but the system call in it is made by a middle process, which shares the job's
// memory and ends without a signal: only one address space is copied, and the job sees neither a
// child nor a SIGCHLD. The three fork handlers below hand the call over and back. They are
// registered first, so other libraries' handlers run in the job, where gRPC's start its threads
// anew, and in a scout that is already confined.

static int middle(void *unused) {
    (void)unused;
    launch->detached = true;
    return setcontext(&launch->forking);
}

static void await_middle(void) {
    pid_t pid = clone(middle, launch->stacks + 2 * STACK, CLONE_VM | CLONE_FILES | CLONE_VFORK, NULL);
    if (pid > 0) SYS(wait4, pid, NULL, __WALL | (launch->lingers ? WNOHANG : 0));
}

static void enter_middle(void) {
    if (!launch) return;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &launch->signals);
    getcontext(&launch->waiting);
    launch->waiting.uc_stack = (stack_t){.ss_sp = launch->stacks, .ss_size = STACK};
    launch->waiting.uc_link = &launch->forking;
    makecontext(&launch->waiting, await_middle, 0);
    swapcontext(&launch->forking, &launch->waiting);
}

static void leave_middle(void) {
    if (!launch) return;
    getcontext(&launch->forking);
    if (SYS(getpid, 0) != job) {
        // Without LD_PRELOAD, an earlier handler may have started threads here. They live on, until the job ends.
        launch->lingers = !single_threaded();
        if (launch->lingers) SYS(prctl, PR_SET_PDEATHSIG, SIGKILL);
        SYS(exit, 0);
    }
    pthread_sigmask(SIG_SETMASK, &launch->signals, NULL);
}

static void enter_scout(void) {
    if (!launch) return;
    const struct launch *own = launch;
    launch = NULL;
    if (!own->detached) SYS(exit_group, 0);
    bool confined = become_scout(own->lifetime, own->start) && confine();
    signal_job(own->start, confined ? READY : REFUSED);
    if (!confined) SYS(exit_group, 0);
    reopen_unlocked();
    sigset_t blocked;
    sigfillset(&blocked);
    int needed[] = {SIGSYS, SIGSEGV, SIGBUS, WATCH_SIGNAL};
    for (size_t i = 0; i < COUNT_OF(needed); i++) sigdelset(&blocked, needed[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
}

__attribute__((constructor)) static void follow_forks(void) {
    // An allocator such as jemalloc registers its handlers at its first use, and enter_scout needs it unlocked.
    void *volatile first = malloc(1);
    free(first);
    pthread_atfork(enter_middle, leave_middle, enter_scout);
}

// Call with the GIL held. Returns 0 in the scout; in the job 1, or -1 if no confined scout could be made.
// The shared mapping at start stays shared, and the kernel kills the scout after its lifetime.
EXPORT int gofetch_scout(const struct interpreter *python, int64_t lifetime, struct start *start) {
    *start = (struct start){STARTING, 0, 0};
    char *stacks = map(2 * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1);
    if (!stacks) return -1;
    struct launch own = {.start = start, .lifetime = lifetime, .stacks = stacks};
    python->before();
    job = SYS(getpid, 0), launch = &own;
    pid_t pid = fork();
    if (pid == 0) return python->child(), 0;
    launch = NULL;
    SYS(munmap, stacks, 2 * STACK);
    if (own.detached) {
        STORE(start->pid, pid);
    } else if (pid > 0) {
        SYS(wait4, pid, NULL, 0);
    }
    bool ready = await(start);
    if (!ready && start->pid > 0 && LOAD(start->state) == STARTING) SYS(kill, start->pid, SIGKILL);
    python->parent();
    return ready ? 1 : -1;
}
