// Finds the copies of objects, which the Python hooks read in place of a request (docs/job-engine.md, "Objects").
#include "redirect.h"

#include <linux/futex.h>
#include <sys/socket.h>

#define WAIT_LIMIT (10 * SECOND)

enum { AT_SOURCE = -1, AGAIN = -2, NOT_DATA = -3, ONLY_AT_SOURCE = -4 };

// What the engine may be asked for if the object has no slot: nothing, a copy that exists already, or one to be made.
enum want { PLANNED, EXISTING, FETCHED };

// One request of the job's, through all its tries. python/gofetch/_runtime/objects.py has it too.
struct object_read {
    int64_t want, began, asked_at, damaged, waited, size, header_length;
    char header[HEADER_LIMIT];
};

static bool take_header(const struct slot *slot, struct object_read *read) {
    if (slot->blocks <= 0 || slot->blocks > HEADER_LIMIT) return false;
    size_t length = slot->blocks, at = slot->inode % HEADER_BYTES, first = HEADER_BYTES - at < length ? HEADER_BYTES - at : length;
    memcpy(read->header, board->headers + at, first);
    memcpy(read->header + first, board->headers, length - first);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    read->header_length = length;
    return LOAD(board->headers_end) - slot->inode <= HEADER_BYTES;
}

// As copy_open, but the descriptor stands for no file, so it has no record and never moves.
static int open_copy(const struct slot *slot) {
    int fd = copy_open_serial(slot->serial, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return fd;
    struct stat copy;
    if (SYS(fstat, fd, &copy) == 0 && copy.st_mode == COPY_MODE && copy.st_size == slot->size && copy.st_uid == geteuid()) return fd;
    SYS(close, fd);
    return -ENOENT;
}

static bool ask(enum event_kind kind, int64_t detail, int64_t began, const char *name) {
    if (!ring_post(kind, detail, began, name, strlen(name))) return false;
    ADD(board->engine_wake, 1);
    SYS(futex, &board->engine_wake, FUTEX_WAKE, 1);
    return true;
}

static bool family_is_data(const char *path) {
    struct name name;
    return path_normalize(&name, AT_FDCWD, path) && family_state(&name) == DATA;
}

static int try_open(const char *name, struct object_read *read, bool sleep) {
    struct key key = key_of(name, strlen(name));
    uint32_t *wake_word = &board->wake_words[key.high % WAKE_WORDS], seen = LOAD(*wake_word);
    int64_t now = clock_now();
    if (!read->began) read->began = now;
    struct slot slot;
    enum state state = slot_look_up(key, &slot);
    if (state == IGNORE) return NOT_DATA;
    bool fresh = state != NONE && slot_is_fresh(&slot, read->began), planned = state == PENDING || state == COPY;
    if (fresh && (state == COPY || state == SOURCE)) read->size = slot.size, read->waited = read->asked_at && slot.flags & LATE;
    if (fresh && state == SOURCE) return ONLY_AT_SOURCE;
    if (fresh && state == UNCACHED && read->want == EXISTING) return AT_SOURCE;
    if (fresh && state == COPY && slot.serial != (uint64_t)read->damaged && take_header(&slot, read)) {
        int fd = open_copy(&slot);
        if (fd >= 0) return fd;
        if (fd != -ENOENT || read->damaged || cache_out_of_view()) return AT_SOURCE;
        read->damaged = slot.serial, read->asked_at = 0;
    }
    if (!planned && !read->asked_at) {
        if (read->want == PLANNED && !family_is_data(name)) return NOT_DATA;
        if (read->want == EXISTING && LOAD(board->no_copies)) return AT_SOURCE;
    }
    if (!board_worth_waiting(now)) return AT_SOURCE;
    if (now - read->began > WAIT_LIMIT) return STORE(board->quiet_until, now + QUIET_TIME), AT_SOURCE;
    // The question is put again in case the answer was overwritten, or was made too old by a new generation.
    if (now - read->asked_at > SECOND / 4) {
        read->asked_at = now;
        int64_t detail = read->damaged ? read->damaged : read->want == EXISTING && !planned ? UNKNOWN : 0;
        if (!ask(read->damaged ? DAMAGED : ASK, detail, read->began, name)) return AT_SOURCE;
    }
    if (sleep) SYS(futex, wake_word, FUTEX_WAIT, seen, (&(struct timespec){.tv_nsec = SECOND / 10}));
    return AGAIN;
}

// An event loop has several requests under way on one thread. Once it has, they count as those of a pool of threads.
static __thread int waiting;
static __thread bool overlapping;

// Returns a descriptor for the copy, or else AGAIN while an answer may still come. It sleeps only if told to, and
// then briefly, so that an event loop or a signal handler is not kept waiting.
EXPORT int gofetch_object_open(const char *name, struct object_read *read, bool sleep) {
    bool asked = read->asked_at || read->damaged;
    int result = try_open(name, read, sleep);
    if (!asked && result == AGAIN) overlapping |= ++waiting > 1, account_request_begins();
    if (asked && result != AGAIN && waiting > 0) waiting--, account_request_ends(read->began, overlapping);
    return result;
}

// Has the engine look at an object that the job is reading at its source.
EXPORT void gofetch_object_mention(const char *name) { ask(ASK, 0, clock_now(), name); }

// Counts a read of an object as the interposer counts an open.
EXPORT void gofetch_object_opened(const char *path, bool from_copy, bool waited) {
    struct opening opening;
    opening.foreseen = false;
    opening.state = from_copy ? COPY : SOURCE, opening.waited = waited;
    if (path_normalize(&opening.name, AT_FDCWD, path))
        redirect_report(&opening, !from_copy ? MISSES : waited ? LATES : HITS, (from_copy ? FROM_COPY : MISSED) | (overlapping ? OVERLAPPED : 0), -1);
}

EXPORT void gofetch_object_written(const char *url) { modified_add(key_of(url, strlen(url))); }

EXPORT bool gofetch_object_was_written(const char *url) { return modified_has_key(key_of(url, strlen(url))); }

// Tells the engine of a client, and returns its answer, or 0 if none came.
EXPORT int gofetch_object_client(const char *message, size_t length) {
    int64_t began = clock_now();
    if (!board_worth_waiting(began)) return 0;
    int fd = socket_connect(board->socket);
    char answer = 0;
    if (fd >= 0 && SYS(sendto, fd, message, length, MSG_NOSIGNAL) == (long)length)
        while (SYS(read, fd, &answer, 1) == -EINTR && board_worth_waiting(clock_now())) {}
    if (fd >= 0) SYS(close, fd);
    int64_t now = clock_now();
    if (!answer && now - began > SECOND) STORE(board->quiet_until, now + QUIET_TIME);  // or each request would wait as long
    return answer;
}

// Changes when an engine is replaced, whose successor knows no client.
EXPORT uint32_t gofetch_engine(void) { return LOAD(board->incarnation); }

EXPORT bool gofetch_scouting(void) { return scouting; }

// In a scout: opens a file that is no data, with no question to the code that watches opens.
EXPORT int gofetch_open_unwatched(const char *path) { return SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); }

// As redirect_open_for_scout. A scout has no network, so zeros stand in for an object that the job reads at its source.
int object_open_for_scout(const char *name, int64_t most_at_source) {
    struct object_read read = {.want = FETCHED};
    int fd = AGAIN;
    while (fd == AGAIN) fd = gofetch_object_open(name, &read, true);
    if (fd >= 0) return fd;
    if (fd != ONLY_AT_SOURCE || !read.size) return -ENOENT;
    if (read.size > most_at_source) return -EFBIG;
    if ((fd = SYS(memfd_create, "object", 0)) >= 0) SYS(ftruncate, fd, read.size);
    return fd;
}
