// Answers from the listings that the engine has made ahead of the job: a folder's entries, and that a file does not exist.
// Outside a dataset each question is answered once, so that a program that waits for a file asks the mount.
#include "redirect.h"

#include <linux/futex.h>
#include <sys/sysmacros.h>

#define LISTING_WAIT (SECOND / 5)
#define LISTING_STALL (3 * SECOND)
#define SLOW_LOOK (SECOND / 4000)
#define LEAST_MISSES 3  // with one suffix, that the mount itself has answered

static const char *map_listings(uint64_t id) {
    static const char *mapped;
    static uint64_t refused;
    const char *known = LOAD(mapped);
    if (known && *(const uint64_t *)known == id) return known;
    if (LOAD(refused) == id) return NULL;
    // The path may by now lead to another process's file. An earlier engine's listings stay mapped, for whoever is reading them.
    struct stat status;
    bool likely = SYS(newfstatat, AT_FDCWD, board->listings, &status, 0) == 0 && S_ISREG(status.st_mode) && status.st_size == LISTINGS_SIZE;
    int fd = likely ? SYS(openat, AT_FDCWD, board->listings, O_RDONLY | O_CLOEXEC) : -1;
    const char *made = fd < 0 ? NULL : sys_map(LISTINGS_SIZE, PROT_READ, MAP_SHARED, fd);
    if (fd >= 0) SYS(close, fd);
    if (made && *(const uint64_t *)made == id) return STORE(mapped, made), made;
    if (made) SYS(munmap, made, LISTINGS_SIZE);
    STORE(refused, id);
    return NULL;
}

// It is a Bloom filter, whose mistakes only send a question to the mount.
static bool first_time(struct key key) {
    static uint64_t asked[1 << 17];
    uint64_t bits = 1ULL << key.high % 64 | 1ULL << (key.high >> 8) % 64 | 1ULL << (key.high >> 16) % 64;
    return ~__atomic_fetch_or(&asked[key.low % COUNT_OF(asked)], bits, __ATOMIC_RELAXED) & bits;
}

// The folder's path ends with a slash.
static const struct listing_head *listing_of(const char *folder, size_t length, int64_t at, enum state state, const struct slot *slot) {
    if (state != LISTED || !slot_is_fresh(slot, at) || modified_has_folder(folder, length - 1, slot->inode)) return NULL;
    const char *listings = map_listings(slot->blocks);
    return listings ? (const void *)(listings + slot->serial) : NULL;
}

static bool post_at_once(enum event_kind kind, int64_t a, int64_t b, const char *text, size_t length) {
    if (!ring_has_room() || !ring_post(kind, a, b, text, length)) return false;
    ADD(board->engine_wake, 1);
    SYS(futex, &board->engine_wake, FUTEX_WAKE, 1);
    return true;
}

// A remote folder that the job has open.
struct open_folder {
    struct stat status;
    struct key key;
    size_t length;
    char path[NAME_LIMIT + 2];  // with a final slash
};

static bool identify(int fd, struct open_folder *folder) {
    struct slot slot;
    // No remote file system has a block device.
    if (!board || scouting || SYS(fstat, fd, &folder->status) < 0 || major(folder->status.st_dev)) return false;
    if (slot_look_up(key_of(&(uint64_t){folder->status.st_dev}, sizeof(uint64_t)), &slot) == LOCAL) return false;
    long length = SYS(readlinkat, AT_FDCWD, fd_path(fd).text, folder->path, NAME_LIMIT);
    if (length <= 1 || length == NAME_LIMIT || *folder->path != '/' || !strncmp(folder->path, "/proc/", 6)) return false;
    folder->path[length++] = '/';
    return folder->length = length, folder->key = key_of(folder->path, length), true;
}

// How long a process waits for a listing: briefly for one that is being made, or also for one that it has asked for, or to the end of a long one.
enum patience { BRIEF, ASKED, TO_THE_END };

static enum state await_listing(struct key key, int64_t began, enum patience patience, struct slot *slot) {
    uint32_t *wake_word = &board->wake_words[key.high % WAKE_WORDS];
    for (;;) {
        uint32_t seen = LOAD(*wake_word);
        enum state state = slot_look_up(key, slot);
        int64_t now = clock_now();
        bool moving = state == PENDING && slot->serial == LOAD(board->incarnation) && now - slot->checked < LISTING_STALL;
        bool unanswered = state == NONE || (state == LISTED && !slot_is_fresh(slot, began));
        bool waits = patience == TO_THE_END ? moving && slot->flags & BULK : now - began < LISTING_WAIT && (moving || (patience == ASKED && unanswered));
        if (!waits || !board_worth_waiting(now)) return state;
        TIMED(WAITS_FOR_ENGINE, SYS(futex, wake_word, FUTEX_WAIT, seen, (&(struct timespec){.tv_nsec = LISTING_WAIT / 4})));
    }
}

static const struct listing_head *listing_for(const struct open_folder *folder, int64_t began, enum state state, const struct slot *slot) {
    const struct listing_head *listing = listing_of(folder->path, folder->length, began, state, slot);
    return listing && folder->status.st_dev == slot->device && folder->status.st_ino == slot->inode && slot_same_version(&folder->status, slot) ? listing : NULL;
}

// Call as the job begins to read a folder that it has open. Returns the listing to give it, or NULL.
// If one is still being made, it gives the time for listing_join, and otherwise 0.
const struct listing_head *listing_begin(int fd, int64_t *join) {
    struct open_folder folder;
    struct slot slot;
    if (*join = 0, !identify(fd, &folder)) return NULL;
    int64_t began = clock_now();
    bool wanted = (first_time(folder.key) || fetching_sample) && SYS(lseek, fd, 0, SEEK_CUR) == 0;
    // A rank leaves the listing to the engine, which makes one for all.
    bool asks = wanted && own_rank >= 0;
    asks &= post_at_once(LISTING, folder.status.st_dev, asks, folder.path, folder.length - 1);
    if (!wanted) return NULL;
    enum state state = await_listing(folder.key, began, asks ? ASKED : BRIEF, &slot);
    if (state == PENDING || (asks && state == NONE)) *join = began;
    return listing_for(&folder, began, state, &slot);
}

// Call when the job has read so far into such a folder that it will hardly stop. Returns the listing once that is made, or NULL.
const struct listing_head *listing_join(int fd, int64_t began) {
    struct open_folder folder;
    struct slot slot;
    return identify(fd, &folder) ? listing_for(&folder, began, await_listing(folder.key, began, TO_THE_END, &slot), &slot) : NULL;
}

// internal/folders makes the table. A name that is not ASCII may be listed in another form.
static bool may_have(const struct listing_head *listing, const char *name) {
    uint32_t hash = 2166136261;
    for (; *name; name++) {
        if (*name & 0x80) return true;
        hash = (hash ^ (*name | 0x20)) * 16777619;
    }
    hash = (hash ^= hash >> 15) ? hash : 1;
    const uint32_t *table = (const uint32_t *)((const char *)(listing + 1) + listing->bytes);
    int64_t place = hash % listing->hashes;
    while (table[place] && table[place] != hash) place = (place + 1) % listing->hashes;
    return table[place];
}

// How often this process has found a remote file with the name's suffix missing. Mounts have hidden entries
// that no listing shows, so a name that has no suffix or begins with a dot has no count.
static uint32_t *misses_like(const char *path) {
    static uint32_t misses[251];
    const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path, *dot = strrchr(base, '.');
    uint32_t hash = 0;
    if (!dot || *base == '.' || !dot[1]) return NULL;
    while (*dot) hash = hash * 31 + *dot++;
    return &misses[hash % COUNT_OF(misses)];
}

// Whether the path means to this process what it means to the engine, which in another container it may not.
static bool same_folder(const char *path, const struct slot *slot, bool anew) {
    static uint64_t proven[1024];
    uint64_t *known = &proven[slot->key.low % COUNT_OF(proven)], mark = slot->key.high ^ slot->checked;
    struct stat real;
    if (!anew && LOAD(*known) == mark) return true;
    if (SYS(newfstatat, AT_FDCWD, path, &real, 0) < 0 || real.st_dev != slot->device || !slot_same_version(&real, slot)) return false;
    return STORE(*known, mark), true;
}

// If a listing that this process may ask about such a name is without it, gives the length of the folder's path. Otherwise 0.
static size_t unlisted(int folder, const char *path, struct name *name, struct slot *slot) {
    if (!board || scouting || !path || !board->listings[0] || (folder != AT_FDCWD && *path != '/')) return 0;
    uint32_t *misses = misses_like(path);
    if (!misses || LOAD(*misses) < LEAST_MISSES || !path_normalize(name, folder, path)) return 0;
    const char *base = (char *)memrchr(name->text, '/', name->length) + 1;
    size_t length = base - name->text;
    const struct listing_head *listing = listing_of(name->text, length, clock_now(), slot_look_up(key_of(name->text, length), slot), slot);
    return listing && strlen(base) <= NAME_MAX && !may_have(listing, base) ? length : 0;
}

// Whether a path surely does not exist. A job that opens a file may have been told of it by another node, and fails if it is
// refused, so outside a sample the folder's times are compared again for that.
bool listing_lacks(int folder, const char *path, bool to_open) {
    struct name name;
    struct slot slot;
    size_t length = unlisted(folder, path, &name, &slot);
    if (!length || (!fetching_sample && (!(slot.flags & BULK) || !first_time(name.key)))) return false;
    name.text[length] = 0;
    if (!same_folder(name.text, &slot, to_open && !fetching_sample)) return false;
    ADD(board->counters[ABSENCES_SERVED], 1);
    account_look(folder, path, 0, MISSED | FROM_COPY);
    return true;
}

// Call when the mount has shown a file. If its folder's listing lacks it, as a marker that the job has waited for, others may have come too.
void listing_found(int folder, const char *path) {
    struct name name;
    struct slot slot;
    if (unlisted(folder, path, &name, &slot)) listing_changed(folder, path);
}

// Call with libc's result after a stat or the like that began at the given time. The engine is told of those that took a round trip.
int listing_after_look(int folder, const char *path, int64_t began, int result) {
    if (!board || scouting || !path || (result < 0 && errno != ENOENT)) return result;
    int64_t took = clock_now() - began;
    bool slow = took >= SLOW_LOOK;
    account_look(folder, path, took, result < 0 ? MISSED : 0);
    if (result >= 0) listing_found(folder, path);
    uint32_t *misses = result < 0 ? misses_like(path) : NULL;
    struct name name;
    if ((result < 0 ? !misses : !slow || fetching_sample) || !path_normalize(&name, folder, path)) return result;
    if (misses) first_time(name.key);
    if (slow && (!misses || ADD(*misses, 1) + 1 >= LEAST_MISSES)) post_at_once(LOOKED, misses ? MISSED : 0, 0, name.text, name.length);
    return result;
}

// Call after the job has made or removed a name. Bucket mounts give a folder no new time for that.
void listing_changed(int folder, const char *path) {
    if (!board || scouting || !path || !*path || !board->listings[0]) return;
    char parent[PATH_MAX] = ".";
    size_t length = strnlen(path, sizeof parent - 2);
    while (length > 1 && path[length - 1] == '/') length--;
    while (length && path[length - 1] != '/') length--;
    if (length) memcpy(parent, path, length), parent[length] = 0;
    int fd = SYS(openat, folder, parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct extended_stat status;
    long real = fd < 0 ? -1 : SYS(readlinkat, AT_FDCWD, fd_path(fd).text, parent, sizeof parent);
    if (real > 0 && SYS(statx, fd, "", AT_EMPTY_PATH | DONT_SYNC, BASIC_FIELDS, &status) == 0) {
        if (!status.device_major) modified_add_folder(parent, real, status.inode);
    } else if (fd != -ENOENT && fd != -ENOTDIR) {
        ADD(board->generation, 1);
    }
    if (fd >= 0) SYS(close, fd);
}

// The same for a file that has been opened for writing, which may have been made at the far end of a link.
void listing_changed_by_open(int fd) {
    char path[PATH_MAX];
    long length = board->listings[0] ? SYS(readlinkat, AT_FDCWD, fd_path(fd).text, path, sizeof path - 1) : 0;
    path[length > 0 ? length : 0] = 0;
    if (*path == '/') listing_changed(AT_FDCWD, path);
}
