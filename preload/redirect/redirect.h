// What the libc wrappers call.
#pragma once

#include "../base/board.h"

#include <dlfcn.h>

// Declares a wrapper under a libc name. libc's headers define some of those names inline or as
// macros, so the C name differs from the symbol's.
#define WRAP(type, name, ...)                           \
    EXPORT type wrap_##name(__VA_ARGS__) __asm__(#name); \
    type wrap_##name(__VA_ARGS__)

// The next definition of a wrapped function: libc's, or that of the user's own preloaded library.
#define NEXT(name)                                                  \
    ({                                                              \
        static __typeof__(wrap_##name) *next;                       \
        if (!next) next = (__typeof__(next))dlsym(RTLD_NEXT, #name); \
        next;                                                       \
    })

// One call to open, from before it is passed on until after.
struct opening {
    enum { UNWATCHED, WATCHED, READING, WRITING } purpose;
    enum state state;
    bool waited, warm;
    struct name name;
};

// redirect/redirect.c
extern bool scouting;                   // this process is a scout, whose calls are not the job's
extern __thread bool fetching_sample;   // this thread is inside a DataLoader's fetch
extern uint64_t last_opened;            // the low half of the key of this process's latest data file
extern uint64_t opened_count;           // how many it has opened
int before_open(struct opening *opening, int folder, const char *path, int flags);
void after_open(struct opening *opening, int fd);
bool known_facts(int folder, const char *path, bool follow, struct slot *slot);
int open_for_scout(const char *path);

// redirect/descriptors.c
int open_copy(const struct name *name, const struct slot *slot, int flags);
bool source_facts(int fd, const struct stat *copy, struct slot *slot);
bool same_version(const struct stat *facts, const struct slot *slot);
void turn_back(int fd);
void turn_back_inode(uint64_t device, uint64_t inode);
bool lock_source(int fd, int operation, int *error);
void closing(int fd);

// libc/read.c
void trace_reads(int fd, uint64_t key);

// libc/mutate.c
void changing_descriptor(int fd);
