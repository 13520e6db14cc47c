// Mappings of the chunks that this process reads often, through which a small read costs no open and close.
// The kernel does the copying, so that a damaged chunk gives an error and no signal.
#include "redirect.h"

#define HOT_READS 64
#define LONGEST_READ (32 << 10)
#define MOST_BYTES (256 << 20)  // since the pages that are read count as the process's own
#define CHANGING 1  // as a serial number

static struct view {
    uint64_t serial;  // 0 while it is free
    uint64_t version;
    uint32_t removals, reads;
    char *start;
    int64_t length;
} views[1024];

static int64_t viewed;
static bool refused;

static bool swap_serial(struct view *view, uint64_t from, uint64_t to) {
    return __atomic_compare_exchange_n(&view->serial, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void add(struct view *view, const struct extent *chunk) {
    if (++view->reads % HOT_READS || LOAD(viewed) + chunk->length > MOST_BYTES || !files_are_own() || !swap_serial(view, 0, CHANGING)) return;
    int fd = copy_open_serial(chunk->serial, O_RDONLY | O_CLOEXEC);
    struct stat copy;
    bool whole = fd >= 0 && SYS(fstat, fd, &copy) == 0 && copy.st_size == chunk->length;
    view->start = whole ? sys_map(chunk->length, PROT_READ, MAP_SHARED, fd) : NULL;
    view->version = chunk->version, view->length = chunk->length;
    if (fd >= 0) SYS(close, fd);
    if (view->start) ADD(viewed, chunk->length);
    STORE(view->serial, view->start ? chunk->serial : 0);
}

// Returns whether it has read so many bytes from an offset in a chunk.
bool view_read(const struct extent *chunk, char *to, int64_t length, int64_t offset) {
    if (chunk->level < CHUNK_LEVEL || length > LONGEST_READ || LOAD(refused)) return false;
    struct view *view = &views[chunk->serial % COUNT_OF(views)];
    uint32_t removals = LOAD(view->removals);
    if (LOAD(view->serial) != chunk->serial) return add(view, chunk), false;
    struct iovec into = {to, length}, from = {view->start + offset, length};
    long got = SYS(process_vm_readv, identity_of_thread().process, &into, 1, &from, 1, 0);
    if (got == -EPERM || got == -ENOSYS || got == -ESRCH) STORE(refused, true);
    // Another thread may have removed the view meanwhile, and something else may have its place.
    return got == length && __atomic_load_n(&view->removals, __ATOMIC_SEQ_CST) == removals;
}

// Call when a file is closed, since a chunk that is mapped cannot be evicted.
void views_remove(uint64_t version) {
    for (struct view *view = views; LOAD(viewed) && view < views + COUNT_OF(views); view++) {
        uint64_t serial = LOAD(view->serial);
        if (serial <= CHANGING || view->version != version || !swap_serial(view, serial, CHANGING)) continue;
        ADD(view->removals, 1);
        SYS(munmap, view->start, view->length);
        ADD(viewed, -view->length);
        STORE(view->serial, 0);
    }
}
