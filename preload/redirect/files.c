// The table from descriptors to open_files, and the gate that keeps them still while one is moved.
//
// A descriptor can be closed in ways that no wrapper sees. An entry may therefore be out of date,
// and nothing is done to a descriptor before fstat has shown that it still leads to the copy.
#include "redirect.h"

#include <pthread.h>

#define DESCRIPTOR_LIMIT 65536  // opens that get a higher number go to the source
#define POOL_SIZE (2 * DESCRIPTOR_LIMIT)
#define GATE_LIMIT SECOND

int files_end;
struct open_counts open_counts;

static struct open_file *table[DESCRIPTOR_LIMIT];
// The memory of an open_file is never given back, so a thread that loses a race reads nothing worse than another's.
static struct open_file *pool[POOL_SIZE];
static int pool_end, next_spare;
static pid_t own_pid;
static bool vforks_seen;
static __thread int checks_after_vfork;

// Each read of a copy writes to it.
static struct {
    CACHE_LINE int32_t inside;
    int32_t closed;
} gate;

static void after_fork(void) {
    own_pid = SYS(getpid, 0);
    gate.inside = gate.closed = 0;
}

__attribute__((constructor(101))) static void note_pid(void) { after_fork(); }

__attribute__((constructor)) static void follow_forks(void) { pthread_atfork(NULL, NULL, after_fork); }

// Says whether every child that shares this memory is announced by files_before_vfork.
void files_set_vforks_seen(bool seen) { STORE(vforks_seen, seen); }

// One check would do, but a signal handler could use it up before the child exists.
void files_before_vfork(void) { checks_after_vfork = 64; }

// False in the child of a vfork, which shares this memory but has descriptors of its own.
bool files_are_own(void) {
    if (LOAD(vforks_seen) && !checks_after_vfork) return true;
    if (SYS(getpid, 0) != own_pid) return false;
    if (checks_after_vfork) checks_after_vfork--;
    return true;
}

static void raise_to(int *end, int value) {
    for (int seen = LOAD(*end); seen < value;)
        if (__atomic_compare_exchange_n(end, &seen, value, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) break;
}

struct open_file *file_at(int fd) { return fd >= 0 && fd < DESCRIPTOR_LIMIT ? LOAD(table[fd]) : NULL; }

// Goes through the open_files that are in use. The cursor starts at 0.
struct open_file *file_next(int *cursor) {
    while (*cursor < LOAD(pool_end)) {
        struct open_file *file = LOAD(pool[*cursor]);
        ++*cursor;
        if (file && LOAD(file->users)) return file;
    }
    return NULL;
}

static struct open_file *claim(int index) {
    struct open_file *file = LOAD(pool[index]);
    if (!file) {
        struct open_file *made = sys_map(sizeof *made, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
        if (!made) return NULL;
        if (__atomic_compare_exchange_n(&pool[index], &file, made, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
            file = made;
        } else {
            SYS(munmap, made, sizeof *made);
        }
        raise_to(&pool_end, index + 1);
    }
    uint32_t unused = 0;
    return __atomic_compare_exchange_n(&file->users, &unused, 1, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE) ? file : NULL;
}

// The place with the descriptor's number is free unless a mapping or a duplicate has outlived an
// earlier descriptor. Then a few others are tried in turn, and the pool grows if they are taken too.
static struct open_file *claim_any(int fd) {
    struct open_file *file = claim(fd);
    for (int tries = 0; !file && tries < 8; tries++) file = claim((unsigned)ADD(next_spare, 1) % (LOAD(pool_end) | 1));
    for (int tries = 0, end; !file && tries < 8 && (end = LOAD(pool_end)) < POOL_SIZE - 1; tries++) file = claim(end);
    return file;
}

void file_unlock(struct open_file *file) {
    if (!LOAD(file->lock)) return;
    bool own = file->locker == SYS(getpid, 0);  // in a child, the address may have come to hold something else
    void *lock = own || files_are_own() ? __atomic_exchange_n(&file->lock, NULL, __ATOMIC_ACQ_REL) : NULL;
    if (lock && own) SYS(munmap, lock, 1);
}

void file_release(struct open_file *file) {
    uint32_t users = LOAD(file->users);
    while (users > 1)
        if (__atomic_compare_exchange_n(&file->users, &users, users - 1, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) return;
    usage_report(file);
    if (file->serving.version && !scouting) views_remove(file->serving.version);
    if (__atomic_exchange_n(&file->on_copy, false, __ATOMIC_ACQ_REL)) ADD(open_counts.on_copy, -1);
    STORE(file->users, 0);
}

// Call inside the gate.
static void set_entry(int fd, struct open_file *file) {
    struct open_file *old = __atomic_exchange_n(&table[fd], file, __ATOMIC_ACQ_REL);
    if (file) raise_to(&files_end, fd + 1);
    if (!old) return;
    if (ADD(old->descriptors, -1) == 1) file_unlock(old);
    file_release(old);
}

// Gives a descriptor a new, blank open_file, or returns NULL.
struct open_file *file_create(int fd, const char *path, size_t length) {
    struct open_file *file = fd < DESCRIPTOR_LIMIT && files_are_own() ? claim_any(fd) : NULL;
    if (!file) return NULL;
    file->descriptors = 1;
    file->mapped = file->streamed = file->orphaned = file->overdue = file->ended = file->usage.counting = false;
    file->serving = (struct serving){.state = UNSERVABLE};
    memcpy(file->path, path, length);
    file->path[file->path_length = length] = 0;
    gate_enter();
    set_entry(fd, file);
    gate_leave();
    return file;
}

// Call before the descriptor is closed or replaced.
void file_closing(int fd) {
    if (!file_at(fd) || !files_are_own()) return;
    gate_enter();
    set_entry(fd, NULL);
    gate_leave();
}

// Call inside the gate.
void file_duplicated(int fd, int duplicate) {
    struct open_file *file = file_at(fd);
    if (duplicate < 0 || duplicate >= DESCRIPTOR_LIMIT || file == file_at(duplicate) || !files_are_own()) return;
    if (file) ADD(file->users, 1), ADD(file->descriptors, 1);
    set_entry(duplicate, file);
}

// The gate is a lock for many readers or one writer. A thread is inside while it moves a copy's offset
// or changes the table or the mappings; the gate is closed while a file is moved to its source.
// Each wait is bounded, since a thread may be cancelled inside, or come back to it in a signal handler.

static bool pause_until(int64_t *limit, int64_t patience) {
    if (!*limit) *limit = clock_now() + patience;
    SYS(nanosleep, (&(struct timespec){.tv_nsec = 50000}), NULL);
    return clock_now() < *limit;
}

void gate_enter(void) {
    for (int64_t limit = 0;;) {
        ADD(gate.inside, 1);
        if (!__atomic_load_n(&gate.closed, __ATOMIC_SEQ_CST)) return;
        ADD(gate.inside, -1);
        while (LOAD(gate.closed))
            if (!pause_until(&limit, 10 * GATE_LIMIT)) return (void)ADD(gate.inside, 1);
    }
}

void gate_leave(void) { ADD(gate.inside, -1); }

void gate_close(sigset_t *saved) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, saved);
    int64_t limit = 0;
    while (__atomic_exchange_n(&gate.closed, 1, __ATOMIC_SEQ_CST) && pause_until(&limit, 10 * GATE_LIMIT)) continue;
    limit = 0;
    while (__atomic_load_n(&gate.inside, __ATOMIC_SEQ_CST) > 0 && pause_until(&limit, GATE_LIMIT)) continue;
}

void gate_open(const sigset_t *saved) {
    STORE(gate.closed, 0);
    pthread_sigmask(SIG_SETMASK, saved, NULL);
}
