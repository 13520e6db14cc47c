// How a function of libc is wrapped.
#pragma once

#include "../redirect/redirect.h"

#include <dlfcn.h>

// Declares a wrapper under a libc name. libc's headers define some of those names inline or as
// macros, so the C name differs from the symbol's.
#define WRAP(type, name, ...)                            \
    EXPORT type wrap_##name(__VA_ARGS__) __asm__(#name); \
    type wrap_##name(__VA_ARGS__)

// The next definition of a wrapped function: libc's, that of the user's own preloaded library, or NULL.
struct next {
    const char *name;
    void *address;
    uintptr_t resolved;
};

void next_resolve(struct next *next);

#define NEXT_ENTRY(name)                                                                                        \
    ({                                                                                                          \
        static struct next entry __attribute__((used, section("next_symbols"), aligned(8))) = {#name, NULL, 0}; \
        &entry;                                                                                                 \
    })

#define NEXT(name)                                     \
    ({                                                 \
        struct next *next = NEXT_ENTRY(name);          \
        if (!LOAD(next->resolved)) next_resolve(next); \
        (__typeof__(wrap_##name) *)next->address;      \
    })

// NULL until this library's constructors have run. It is for the functions that dlsym may itself call.
#define NEXT_IF_RESOLVED(name) ((__typeof__(wrap_##name) *)LOAD(NEXT_ENTRY(name)->address))

// Turns the result of SYS into that of a libc function.
static inline long as_libc(long result) {
    if (result >= 0 || result < -4095) return result;
    errno = -result;
    return -1;
}

// Calls the next definition, or makes the system call of the same name where libc is too old to have one.
// That goes through libc's syscall and not SYS, so that a scout's filter sees it.
#define NEXT_OR_SYS(name, ...) (NEXT(name) ? NEXT(name)(__VA_ARGS__) : syscall(SYS_##name, __VA_ARGS__))
