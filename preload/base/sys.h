// System calls that bypass libc: they leave errno alone, cannot re-enter the interposer, and come
// from one address, which is how the scout's filter tells them from the job's.
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define LOAD(x) __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
#define STORE(x, v) __atomic_store_n(&(x), v, __ATOMIC_RELEASE)
#define ADD(x, v) __atomic_fetch_add(&(x), v, __ATOMIC_SEQ_CST)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define CACHE_LINE _Alignas(64)  // on a struct's first member, it keeps other variables off the struct's line
#define SECOND 1000000000LL

// Puts errno back when the enclosing block is left. It is for work that calls libc beside the job's own call.
#define KEEP_ERRNO __attribute__((cleanup(restore_errno), unused)) const int kept_errno = errno
static inline void restore_errno(const int *kept) { errno = *kept; }

// Returns the result, or minus the error number.
long raw_syscall(long a, long b, long c, long d, long e, long f, long number);
extern const char raw_syscall_return[] __attribute__((visibility("hidden")));

#define SYS(name, ...) SYS_PADDED(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define SYS_PADDED(number, a, b, c, d, e, f, ...) \
    raw_syscall((long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f), number)

static inline int64_t clock_now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * SECOND + t.tv_nsec;
}

static inline void *sys_map(size_t size, int protection, int flags, int fd) {
    long address = SYS(mmap, NULL, size, protection, flags, fd, 0);
    return address < 0 ? NULL : (void *)address;
}

static inline size_t iovec_length(const struct iovec *parts, long count) {
    size_t length = 0;
    for (long i = 0; parts && i < count && i < IOV_MAX; i++) length += parts[i].iov_len;
    return length;
}

// The kernel's struct statx, which old C libraries do not declare.
struct statx_time {
    int64_t seconds;
    uint32_t nanoseconds, unused;
};

struct extended_stat {
    uint32_t mask, block_size;
    uint64_t attributes;
    uint32_t links, user, group;
    uint16_t mode, unused;
    uint64_t inode, size, blocks, attributes_mask;
    struct statx_time accessed, born, changed, modified;
    uint32_t special_major, special_minor, device_major, device_minor;
    uint64_t more[14];
};

enum { BASIC_FIELDS = 0x7ff, BIRTH_FIELD = 0x800, FORCE_SYNC = 0x2000, DONT_SYNC = 0x4000 };

static inline uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 32) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 29) * 0x9e3779b97f4a7c15;
    return x ^ x >> 32;
}

// The path under /proc that leads to what a descriptor has open.
struct fd_path {
    char text[32];
};

struct fd_path fd_path(int fd);

// A line of /proc/self/maps.
struct maps_entry {
    uintptr_t start, end;
    int protection;
    bool shared;
    uint64_t offset, device, inode;
    const char *path;
};

bool maps_each(void (*visit)(const struct maps_entry *entry, void *context), void *context);
