// The scout: a fork of the job that runs the job's own sampler and dataset to see what they will read.
// The kernel keeps it from having any effect. What to look at is decided in Python.
#pragma once

#include "../redirect/redirect.h"

#include <signal.h>

#define SCOUT_DESCRIPTORS 65536
#define TICK_SIGNAL (SIGRTMAX - 1)

// A regular file whose description is shared with the job, or that the scout believes it may write.
// Reads use a private offset, and writes are discarded.
struct borrowed {
    bool active;
    int watch;  // 1 + the index of the watch on it, or 0
    int64_t offset;
};

extern struct borrowed *borrowed;

// python/gofetch/_lookahead has the same enum and structures, in process.py and limits.py.
enum start_state { STARTING, READY, NOT_STARTED, NO_SECCOMP, WRITES_ON_FUSE };

// The start of the mapping that job and scout keep sharing. It begins as zeros.
struct start {
    uint32_t state;
    pid_t pid;
    int64_t dismissed;       // set by the job once it has no more use for the scout
    int64_t handlers_began;  // 0 unless the scout is in the libraries' fork handlers
    int64_t short_of;        // 1 + the index of the gauge that ended the scout, or 0
    int64_t written;         // with WRITES_ON_FUSE, the descriptor
};

// The room that is left under one limit: the base, plus each number that follows a key in a file, times its scale.
struct gauge {
    int64_t base;
    struct reading {
        const char *path, *key;
        int64_t scale;
    } readings[4];
};

struct terms {
    void *(*call)(void *);  // PyObject_CallNoArgs
    void *lock_imports, *unlock_imports;
    void (*after_fork)(void);  // PyOS_AfterFork_Child
    int64_t lifetime;
    const struct gauge *gauges;  // the scout ends when one falls below zero
    int64_t gauge_count;
    bool threads;   // whether the scout may start any
    bool yields;    // whether the job goes before it on the cores
    bool handlers;  // whether it runs the libraries' fork handlers
};

// scout/handlers.c
bool start_timers(int64_t lifetime);
void run_fork_handlers(struct start *start);

// scout/isolate.c
int written_on_fuse(void);
bool isolate_descriptors(void);
void reopen_unlocked(void);
bool isolate_memory(const void *keep);

// scout/seccomp.c
bool confine(bool threads);
bool forbid_forks(void);

// scout/watchdog.c
bool start_watchdog(const struct terms *terms, struct start *start, pid_t job, void *stack_end);

// scout/watch.c
bool watch_faults(void);
bool watched_map(int fd);
bool watched_read(int watch, int64_t offset, size_t length);
