// The scout: a fork of the job that runs the job's own sampler and dataset to see what they will read.
// The kernel keeps it from having any effect. What to look at is decided in Python.
#pragma once

#include "../redirect/redirect.h"

#include <signal.h>

#define SCOUT_DESCRIPTORS 65536

// A regular file whose description is shared with the job, or that the scout believes it may write.
// Reads use a private offset, and writes are discarded.
struct borrowed {
    bool active;
    int watch;  // 1 + the index of the watch on it, or 0
    int64_t offset;
};

extern struct borrowed *borrowed;

// scout/isolate.c
bool isolate_descriptors(void);
void reopen_unlocked(void);
bool isolate_memory(const void *keep);

// scout/seccomp.c
bool confine(void);

// scout/watch.c
bool watch_faults(void);
bool watched_read(int watch, int64_t offset, size_t length);
