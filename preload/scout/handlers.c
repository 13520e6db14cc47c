// Deals with the job's other threads, which a scout has no copy of, and with the locks that they held.
#include "scout.h"

#include <linux/futex.h>
#include <ucontext.h>

#define TICK (SECOND / 10)
#define HANDLERS_TICK (SECOND / 10000)

static int ticker;
static volatile bool in_handlers;

static bool create_timer(int signal, int *timer) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
    return SYS(timer_create, CLOCK_MONOTONIC, &event, timer) == 0;
}

static bool set_timer(int timer, int64_t after) {
    struct itimerspec setting = {.it_value = {after / SECOND, after % SECOND}};
    return SYS(timer_settime, timer, 0, &setting) == 0;
}

// Whether the scout has no thread but this one and the watchdog.
static bool alone(void) {
    struct stat threads;
    return SYS(newfstatat, AT_FDCWD, "/proc/self/task", &threads, 0) == 0 && threads.st_nlink == 2 + 2;
}

// The futex on which the interrupted thread waits with no time limit, in a call that is about to be restarted; or NULL.
static uint32_t *awaited(const mcontext_t *m) {
#ifdef __x86_64__
    bool untimed = m->gregs[REG_RAX] == SYS_futex && !m->gregs[REG_R10] && !memcmp((void *)m->gregs[REG_RIP], "\x0f\x05", 2);
    uintptr_t word = m->gregs[REG_RDI], operation = m->gregs[REG_RSI] & FUTEX_CMD_MASK;
#else
    bool untimed = m->regs[8] == SYS_futex && !m->regs[3] && *(uint32_t *)m->pc == 0xd4000001;
    uintptr_t word = m->regs[0], operation = m->regs[1] & FUTEX_CMD_MASK;
#endif
    return untimed && ((int)operation == FUTEX_WAIT || (int)operation == FUTEX_WAIT_BITSET) ? (uint32_t *)word : NULL;
}

// Nobody is left to end such a wait. In a fork handler it is for a thread's end or for a lock, and a
// zero in the futex says that either has come. Anywhere else the scout is deadlocked, and ends.
static void on_tick(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    static int ticks;
    uint32_t *word = awaited(&((ucontext_t *)context)->uc_mcontext);
    ticks = word && !in_handlers ? ticks + 1 : 0;
    if (word && in_handlers && alone()) STORE(*word, 0);
    if (ticks >= 2 && alone()) SYS(exit_group, 0);
    set_timer(ticker, in_handlers ? HANDLERS_TICK : TICK);
}

// The kernel kills the scout after its lifetime.
bool start_timers(int64_t lifetime) {
    int killer;
    struct sigaction action = {.sa_sigaction = on_tick, .sa_flags = SA_SIGINFO | SA_RESTART};
    return create_timer(SIGKILL, &killer) && set_timer(killer, lifetime) && sigaction(TICK_SIGNAL, &action, NULL) == 0 &&
           create_timer(TICK_SIGNAL, &ticker) && set_timer(ticker, TICK);
}

// Libraries forget their thread pools and free their locks in fork handlers, as libc does for malloc.
// The filter answers this fork with 0 and makes no process, so the scout goes on as the child.
void run_fork_handlers(struct start *start) {
    STORE(start->handlers_began, clock_now());
    in_handlers = true;
    set_timer(ticker, HANDLERS_TICK);
    if (fork() != 0) SYS(exit_group, 0);
    in_handlers = false;
    STORE(start->handlers_began, 0);
}
