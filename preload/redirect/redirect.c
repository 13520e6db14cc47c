// Decides from the board where an open or a stat is answered, and counts what happened.
#include "redirect.h"

#include <stdlib.h>
#include <sys/uio.h>

#define PLAIN_FLAGS (O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW | KERNEL_LARGEFILE)
#define READ_NOWAIT 8
#ifdef __x86_64__
#define KERNEL_LARGEFILE 0100000
#else
#define KERNEL_LARGEFILE 0400000
#endif

bool scouting;
__thread bool fetching_sample;

static bool resting(void) { return LOAD(board->resting) && !board_in_mode(TRACING); }

// The state of the file's family: the files in its folder that have its suffix.
enum state family_state(const struct name *name) {
    const char *end = name->text + name->length, *base = (char *)memrchr(name->text, '/', name->length) + 1;
    const char *dot = memrchr(base, '.', end - base), *suffix = dot ? dot : end;
    struct key folder = key_of(name->text, base - name->text), kind = key_of(suffix, end - suffix);
    struct slot slot;
    return slot_look_up((struct key){folder.low ^ kind.low, folder.high ^ kind.high}, &slot);
}

static enum state wait_for(enum event_kind kind, struct opening *opening, struct slot *slot) {
    int64_t began = clock_now();
    enum state state = TIMED(WAITS_FOR_ENGINE, slot_ask(kind, kind == DAMAGED ? slot->serial : 0, &opening->name, slot));
    if (state == NONE || state == COPY || state == SOURCE) {
        opening->waited |= state == NONE || slot->flags & LATE;
        if (!scouting) ADD(board->counters[OPEN_WAIT], clock_now() - began);
    }
    return state;
}

// The state of a file that nothing has named as data: COPY if the cache has a valid one already.
// The wait fetches nothing, so it counts as neither late nor missed.
static enum state existing_copy(const struct name *name, struct slot *slot) {
    if (LOAD(board->no_copies) || !path_may_be_data(name)) return NONE;
    return TIMED(WAITS_FOR_ENGINE, slot_ask(ASK, UNKNOWN, name, slot));
}

// The state of a file that is about to be read. DATA means data for which no answer came in time.
static enum state file_state(struct opening *opening, struct slot *slot) {
    // A file's own slot costs each new worker a page fault, and the few slots of families do not.
    if (resting() && family_state(&opening->name) == LOCAL) return LOCAL;
    enum state state = slot_look_up(opening->name.key, slot);
    opening->foreseen = state == PENDING;
    if (state == LOCAL || state == IGNORE) return state;
    if ((state == COPY || state == SOURCE) && slot_is_fresh(slot, clock_now())) return state;
    if (state == NONE || state == UNCACHED) {
        enum state family = family_state(&opening->name);
        bool named = fetching_sample || scouting;
        if (family == NONE && !named) return state == UNCACHED && slot_is_fresh(slot, clock_now()) ? state : existing_copy(&opening->name, slot);
        if (family == UNCACHED && !named) return family;
        state = family == UNCACHED ? NONE : family;
        if (state != DATA && state != NONE) return state;
    }
    enum state answer = wait_for(ASK, opening, slot);
    return answer == NONE && (state != NONE || family_state(&opening->name) == DATA) ? DATA : answer;
}

// A table of owners holds the engine's number for one in the high half of a word, inverted, and this process's in the low.
enum { OWNERS = 64 };

static bool own_number(const uint64_t table[OWNERS], uint32_t engines, uint32_t *own) {
    uint64_t entry = LOAD(table[engines % OWNERS]);
    *own = entry;
    return entry >> 32 == (uint32_t)~engines;
}

// Whether the path means to this process what it means to the engine, which in another container or under chroot it
// may not. It also numbers the slot's user and group as this process's user namespace does.
// That takes one real stat for each file system and each owner.
static bool same_view(const struct name *name, struct slot *slot) {
    static uint64_t proven[16], users[OWNERS], groups[OWNERS];
    uint64_t *device = &proven[slot->device % COUNT_OF(proven)];
    uint32_t user, group;
    if (LOAD(*device) != slot->device + 1 || !own_number(users, slot->user, &user) || !own_number(groups, slot->group, &group)) {
        struct stat real;
        if (SYS(newfstatat, AT_FDCWD, name->text, &real, 0) < 0 || !slot_same_version(&real, slot)) return false;
        user = real.st_uid, group = real.st_gid;
        STORE(users[slot->user % OWNERS], (uint64_t)~slot->user << 32 | user);
        STORE(groups[slot->group % OWNERS], (uint64_t)~slot->group << 32 | group);
        STORE(*device, slot->device + 1);
    }
    slot->user = user, slot->group = group;
    return true;
}

static bool usable(const struct name *name, struct slot *slot, bool follow) {
    return !modified_has(name->text, slot) && (follow || !(slot->flags & THROUGH_LINK)) && same_view(name, slot);
}

// A folder's descriptor may have outlived its name, so each path that starts from one gets a real stat.
static bool same_file(int folder, const char *path, const struct slot *slot) {
    struct stat info;
    return folder == AT_FDCWD || *path == '/' ||
           (SYS(newfstatat, folder, path, &info, 0) == 0 && info.st_ino == slot->inode && slot_same_version(&info, slot));
}

// The size for usage_begin: 0 for a file that is local or no data, and while the engine rests.
static int64_t size_to_count(const struct opening *opening, const struct slot *slot) {
    if (LOAD(board->resting)) return 0;
    switch (opening->state) {
    case COPY: return slot->size;
    case SOURCE: return slot->size ? slot->size : UNKNOWN_SIZE;
    case DATA:
    case PENDING: return UNKNOWN_SIZE;
    case UNCACHED: return family_state(&opening->name) == UNCACHED ? 0 : UNKNOWN_SIZE;
    case NONE: return path_may_be_data(&opening->name) ? UNKNOWN_SIZE : 0;
    default: return 0;
    }
}

static int redirect(struct opening *opening, int folder, const char *path, int flags) {
    struct slot slot;
    opening->waited = opening->warm = opening->foreseen = false;
    opening->state = file_state(opening, &slot);
    opening->size = size_to_count(opening, &slot);
    uint32_t changes = LOAD(board->changes);
    for (int tries = 0; opening->state == COPY; tries++) {
        if (!usable(&opening->name, &slot, !(flags & O_NOFOLLOW)) || !same_file(folder, path, &slot)) break;
        int fd = copy_open(&opening->name, &slot, flags);
        if (fd >= 0) {
            opening->code = slot.flags & CODE;
            if (!scouting) ADD(board->counters[COPY_BYTES], slot.size);
            if (LOAD(board->changes) != changes) changes_review();  // another thread's review may have come too early
            return fd;
        }
        if (fd != -ENOENT || tries || cache_out_of_view()) break;
        if (wait_for(DAMAGED, opening, &slot) != COPY) break;
    }
    opening->warm = opening->state == SOURCE && slot.flags & WARM;
    return -1;
}

static void tell(const struct opening *opening, int how, int fd) {
    account_call();
    ring_post(OPENED, how | (fetching_sample ? IN_SAMPLE : 0), fd, opening->name.text, opening->name.length);
    if (board_in_mode(fetching_sample ? TRACING : TRACING | GUESSING)) trace_reads(fd, opening->name.key.low);
}

void redirect_report(const struct opening *opening, enum counter counter, int how, int fd) {
    ADD(board->counters[counter], 1);
    STORE(open_counts.last_key, opening->name.key.low);
    uint64_t count = ADD(open_counts.opened, 1), *keys = LOAD(open_counts.keys);
    if (keys) STORE(keys[count % RECORDED_OPENS], opening->name.key.low);
    if (opening->state == LOCAL && resting()) return;
    stalls_follow_open(&opening->name, !opening->foreseen && (opening->waited || how & MISSED));
    tell(opening, how | (opening->waited ? WAITED : 0), fd);
}

// The descriptor that a path such as /proc/self/fd/3 opens again, or -1.
static int descriptor_named(const char *path) {
    static const char *const folders[] = {"/proc/self/fd/", "/dev/fd/"};
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (!strncmp(path, folders[i], strlen(folders[i]))) return atoi(path + strlen(folders[i]));
    return -1;
}

static void before_write_open(struct opening *opening, int folder, const char *path, int flags) {
    opening->purpose = WRITING;
    if (descriptor_named(path) >= 0) copies_leave_descriptor(descriptor_named(path));
    if (path_normalize(&opening->name, folder, path)) {
        modified_add(opening->name.key);
    } else {
        opening->name.length = 0;
    }
    // The size by which another mount knows the file is about to be lost.
    if (flags & O_TRUNC && !(flags & O_EXCL) && LOAD(board->published)) changes_before_write(folder, path);
}

// Returns a descriptor for the file's copy, or -1 if the call is to be passed on and redirect_after_open called.
int redirect_before_open(struct opening *opening, int folder, const char *path, int flags) {
    opening->purpose = UNWATCHED, opening->size = opening->timing.began = 0;
    if (!board || scouting || !path) return -1;
    changes_notice();
    if ((flags & O_ACCMODE) != O_RDONLY || flags & (O_TRUNC | O_CREAT)) return before_write_open(opening, folder, path, flags), -1;
    if (flags & ~PLAIN_FLAGS || !path_normalize(&opening->name, folder, path)) return -1;
    int fd = redirect(opening, folder, path, flags);
    if (fd >= 0 && opening->code) {
        tell(opening, UNKNOWN | FROM_COPY, fd);
    } else if (fd >= 0) {
        redirect_report(opening, opening->waited ? LATES : HITS, FROM_COPY, fd);
        usage_begin(fd, &opening->name, opening->size);
    } else if (opening->state == NONE || opening->state == UNCACHED) {
        if (board_in_mode(TRACING | GUESSING)) opening->purpose = WATCHED;
    } else if (opening->state != IGNORE) {
        opening->purpose = READING;
    }
    if (opening->purpose != UNWATCHED && opening->state != LOCAL) opening->timing = account_begin(WAITS_FOR_SOURCE);
    return fd;
}

// Whether the start of a local file is in memory. mincore is the second choice because it says
// yes for any file that the caller could not write.
static bool in_memory(int fd) {
    unsigned char byte = 1;
    long got = SYS(preadv2, fd, (&(struct iovec){&byte, 1}), 1, 0, 0, READ_NOWAIT);
    if (got != -EOPNOTSUPP && got != -ENOSYS) return got != -EAGAIN;
    void *page = sys_map(1, PROT_READ, MAP_PRIVATE, fd);
    if (page) {
        SYS(mincore, page, 1, &byte);
        SYS(munmap, page, 1);
    }
    return byte & 1;
}

// While the engine rests, one look at a file stands for the next few opens too.
static bool counts_as_hit(int fd) {
    enum { SKIPPED = 6 };  // with the look, a prime, so that each of a sample's files has its turn
    static __thread int left;
    static __thread bool hit;
    if (left > 0 && resting()) return left--, hit;
    left = resting() ? SKIPPED : 0;
    return hit = in_memory(fd);
}

void redirect_after_open(struct opening *opening, int fd) {
    account_end(&opening->timing);
    trace_reads(fd, 0);
    if (fd < 0) return;
    file_closing(fd);  // whatever had this number was closed unseen
    usage_begin(fd, &opening->name, opening->size);
    if (opening->purpose == UNWATCHED) return;
    if (opening->purpose == WRITING) {
        changes_record_descriptor(fd, opening->name.length ? opening->name.text : NULL);
        listing_changed_by_open(fd);
    } else if (opening->purpose == WATCHED) {
        if (ring_has_room()) tell(opening, UNKNOWN, fd);
    } else if (opening->state == LOCAL) {
        bool hit = counts_as_hit(fd);
        redirect_report(opening, hit ? LOCAL_HITS : LOCAL_MISSES, hit ? 0 : MISSED, fd);
    } else if (opening->warm) {
        redirect_report(opening, opening->waited ? LATES : HITS, 0, fd);
    } else {
        redirect_report(opening, MISSES, MISSED, fd);
    }
}

// Gives the source's attributes if the engine has them or is getting them. It never starts a fetch.
bool redirect_stat(int folder, const char *path, bool follow, struct slot *slot) {
    struct opening opening;
    opening.waited = false;
    if (!board || scouting || !LOAD(board->published) || !path || (folder != AT_FDCWD && *path != '/')) return false;
    if (!path_normalize(&opening.name, folder, path)) return false;
    enum state state = slot_look_up(opening.name.key, slot);
    if (state == PENDING) {
        state = wait_for(ASK, &opening, slot);
    } else if (state == COPY && !slot_is_fresh(slot, clock_now())) {
        return false;
    }
    return state == COPY && usable(&opening.name, slot, follow);
}

// Opens data as the job would, but without counting it as a read. Returns minus the error number on failure,
// and -EFBIG for a file of over most_at_source bytes that the job has been sent to read at a remote source.
int redirect_open_for_scout(const char *path, int64_t most_at_source) {
    if (!strncmp(path, OBJECT_ROOT, strlen(OBJECT_ROOT))) return object_open_for_scout(path, most_at_source);
    struct opening opening;
    opening.state = NONE;
    int fd = path_normalize(&opening.name, AT_FDCWD, path) ? redirect(&opening, AT_FDCWD, path, O_CLOEXEC) : -1;
    if (fd >= 0) return fd;
    struct stat info;
    long failed = SYS(newfstatat, AT_FDCWD, path, &info, 0);
    if (failed || !S_ISREG(info.st_mode)) return failed ? failed : -EINVAL;
    if (opening.state == SOURCE && !opening.warm && info.st_size > most_at_source) return -EFBIG;
    return SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}
