// Maps chunks over the job's mappings of a large file: at once those that exist, and others as they arrive.
// What no chunk covers stays mapped from the source, to which all returns if the file changes.
#include "redirect.h"

#include <pthread.h>
#include <stdlib.h>

#define REVIEW_PAUSE (SECOND / 50)
#define MEASURE_PAUSE (SECOND / 4)
#define CHECKS_A_REVIEW 2  // files, since each may cost a round trip
#define RECOUNT_AFTER 2048

uint32_t overlays_wanted;

static bool reviewing;
static int64_t review_at;
static uint32_t changes_reviewed;

// The chunks that this process has ever mapped, by serial number. The kernel's list of mappings tells where.
static struct known_chunk {
    uint64_t serial, version;
    int64_t offset;
} known[1 << 16];

static struct known_chunk *known_chunk(uint64_t serial, bool add) {
    for (uint64_t tries = 0; serial && tries < 32; tries++) {
        struct known_chunk *chunk = &known[(serial + tries) % COUNT_OF(known)];
        uint64_t vacant = 0;
        if (add) __atomic_compare_exchange_n(&chunk->serial, &vacant, serial, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
        if (LOAD(chunk->serial) == serial) return chunk;
    }
    return NULL;
}

// A process may have only so many mappings. Chunks are laid while it has under half of that, and given up at three quarters.
static struct {
    int64_t limit, counted, since;
} mappings;

static void count_one(const struct maps_entry *entry, void *count) { (void)entry, ++*(int64_t *)count; }

static int64_t mappings_in_use(void) {
    if (!LOAD(mappings.limit) || LOAD(mappings.since) >= RECOUNT_AFTER) {
        char text[24] = "65530";
        int fd = SYS(openat, AT_FDCWD, "/proc/sys/vm/max_map_count", O_RDONLY | O_CLOEXEC);
        if (fd >= 0) SYS(read, fd, text, sizeof text - 1), SYS(close, fd);
        int64_t count = 0;
        STORE(mappings.since, 0);
        maps_each(count_one, &count);
        // Without /proc no chunk could be found again.
        mappings.counted = count ? count : INT32_MAX;
        STORE(mappings.limit, atoi(text));
    }
    return mappings.counted + LOAD(mappings.since);
}

// Maps one chunk over its part of a mapping of the source, and returns how many bytes that was.
static int64_t lay(const struct maps_entry *whole, const struct extent *chunk, int advice, bool untouched) {
    int64_t page = getpagesize(), mapped_to = whole->offset + (whole->end - whole->start);
    int64_t from = chunk->offset > (int64_t)whole->offset ? chunk->offset : (int64_t)whole->offset;
    int64_t to = (chunk->offset + chunk->length + page - 1) / page * page;
    struct maps_entry part = *whole;
    part.start += from - whole->offset, part.offset = from - chunk->offset;
    if (to < mapped_to) part.end -= mapped_to - to;
    struct known_chunk *record = mappings_in_use() < mappings.limit / 2 ? known_chunk(chunk->serial, true) : NULL;
    int fd = record ? copy_open_serial(chunk->serial, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0) return 0;
    record->version = chunk->version, record->offset = chunk->offset;
    struct stat copy;
    bool laid = SYS(fstat, fd, &copy) == 0 && copy.st_mode == COPY_MODE && copy.st_size == chunk->length && mapping_replace(&part, fd, untouched);
    SYS(close, fd);
    if (!laid) return 0;
    if (advice != MADV_NORMAL) SYS(madvise, part.start, part.end - part.start, advice);
    ADD(mappings.since, 2);
    return part.end - part.start;
}

static int advice_for(const struct mapping *mapping, const struct extent *entry) {
    return mapping->advice == MADV_NORMAL && entry->flags & SCATTERED ? MADV_RANDOM : mapping->advice;
}

// Lays all chunks that there are over a stretch of a mapping that is still the source's.
static void cover(const struct mapping *mapping, const struct maps_entry *stretch, const struct extent *entry, bool untouched) {
    struct open_file *file = mapping->file;
    uint64_t levels = (uint64_t)entry->offset >> CHUNK_LEVEL << CHUNK_LEVEL;
    int64_t least = levels & -levels, end = stretch->offset + (stretch->end - stretch->start);
    struct extent chunk;
    // A private, writable mapping may have to keep its chunks when the file changes, and must then not show two versions.
    for (int64_t at = stretch->offset; !stretch->shared && stretch->protection & PROT_WRITE && at < end && at < file->source.size;) {
        if (!extent_at(entry, at, CHUNK_LEVEL, &chunk)) return;
        at = chunk.offset + chunk.length;
    }
    for (int64_t at = stretch->offset; least && at < end && at < file->source.size;) {
        if (!extent_at(entry, at, CHUNK_LEVEL, &chunk)) {
            at = (at / least + 1) * least;
            continue;
        }
        STORE(file->serving.overlaid, true);
        int64_t laid = lay(stretch, &chunk, advice_for(mapping, entry), untouched);
        if (mapping->start == file->serving.start) file->serving.covered += laid;
        at = chunk.offset + chunk.length;
    }
}

// Call for a mapping that has just been made, before the job has its address.
void overlays_begin(struct open_file *file, int fd, const struct maps_entry *made) {
    KEEP_ERRNO;
    struct serving *serving = &file->serving;
    struct extent entry;
    int64_t length = made->end - made->start, left = file->source.size - made->offset;
    serving->start = made->start, serving->length = length < left ? length : left, serving->covered = serving->touched = 0;
    while (ADD(overlays_wanted, 1) == UINT32_MAX) continue;
    if (!serving_entry(file, &entry) || !entry.offset || !serving_check(file, fd, &entry)) return;
    gate_enter();
    const struct mapping *mapping = mapping_at(made->start);
    if (mapping) cover(mapping, made, &entry, true);
    gate_leave();
    if (file->users == file->descriptors + 1) serving->chunks_seen = entry.serial;  // it has no other mapping that lacks them
    if (serving->changes != LOAD(board->changes) && !serving_entry(file, &entry)) overlays_remove(file, AT_FDCWD, file->path);
}

// Counts the touched bytes of the file's latest mapping, which is over.
void overlays_count_use(struct open_file *file, int64_t touched) {
    struct serving *serving = &file->serving;
    struct extent entry;
    serving->start = 0;
    if (serving->length <= 0 || !serving_entry(file, &entry)) return;
    ADD(board->counters[TOUCHED_BYTES], touched);
    ADD(board->counters[COVERED_BYTES], serving->covered < serving->length ? (double)serving->covered / serving->length * touched : touched);
}

static bool maps_source(const struct maps_entry *entry, const struct open_file *file) {
    return entry->inode == file->source.inode && entry->device == file->source.device;
}

// The mappings of one file that lie side by side, which become one mapping of the source again.
struct removal {
    const struct open_file *file;
    int source;
    struct maps_entry run;
    bool has_chunk, failed;
};

static void end_run(struct removal *removal) {
    if (removal->has_chunk && mapping_is_movable(&removal->run)) removal->failed |= !mapping_replace(&removal->run, removal->source, false);
    removal->run.end = 0, removal->has_chunk = false;
}

static void extend_run(const struct maps_entry *entry, void *context) {
    struct removal *removal = context;
    struct maps_entry *run = &removal->run, next = *entry;
    const struct known_chunk *chunk = known_chunk(mapping_serial(entry), false);
    bool is_chunk = chunk && chunk->version == removal->file->serving.version;
    if (!is_chunk && !maps_source(entry, removal->file)) return end_run(removal);
    if (is_chunk) next.offset += chunk->offset;
    if (next.start == run->end && next.offset == run->offset + (run->end - run->start) && next.protection == run->protection && next.shared == run->shared) {
        run->end = next.end;
    } else {
        end_run(removal);
        *run = next;
    }
    removal->has_chunk |= is_chunk;
}

// Serves the file no more, and maps its source, which is looked for at the path, in the place of its chunks.
// If the path has come to name another file they stay, as a mapping outlives its name. Other failures are tried again.
void overlays_remove(struct open_file *file, int folder, const char *path) {
    KEEP_ERRNO;
    if (scouting || !files_are_own()) return;
    STORE(file->serving.state, UNSERVABLE);
    if (!LOAD(file->serving.overlaid)) return;
    struct removal removal = {.file = file, .source = source_reopen(file, folder, path)};
    if (removal.source < 0) return;
    sigset_t signals;
    gate_close(&signals);
    removal.failed = !maps_each(extend_run, &removal);
    end_run(&removal);
    STORE(file->serving.overlaid, removal.failed);
    gate_open(&signals);
    SYS(close, removal.source);
}

struct search {
    uintptr_t start, end;
    uint64_t version;  // of a chunk in between, or 0
};

static void find_chunk(const struct maps_entry *entry, void *context) {
    struct search *search = context;
    const struct known_chunk *chunk = entry->start < search->end && entry->end > search->start ? known_chunk(mapping_serial(entry), false) : NULL;
    if (chunk) search->version = chunk->version;
}

// Removes the chunks of the file that is mapped at an address, and returns whether none is left there.
bool overlays_leave(uintptr_t start, size_t length) {
    KEEP_ERRNO;
    struct search before = {start, start + length, 0}, after = before;
    struct mapping *mapping = mapping_at(start);
    struct open_file *file = mapping ? LOAD(mapping->file) : NULL;
    if (file) overlays_remove(file, AT_FDCWD, file->path);
    maps_each(find_chunk, &before);
    for (int cursor = 0; before.version && (file = file_next(&cursor));)
        if (file->serving.version == before.version) overlays_remove(file, AT_FDCWD, file->path);
    if (before.version) maps_each(find_chunk, &after);
    return !after.version;
}

// Call as the job makes or removes a mapping.
void overlays_count_mappings(int change) {
    if (!LOAD(mappings.limit) || ADD(mappings.since, change) < RECOUNT_AFTER) return;
    KEEP_ERRNO;
    struct open_file *file;
    for (int cursor = 0, crowded = mappings_in_use() > mappings.limit / 4 * 3; crowded && (file = file_next(&cursor));)
        if (LOAD(file->serving.overlaid)) overlays_remove(file, AT_FDCWD, file->path);
}

// The kernel lists mappings by address, so the parts of one follow its start.
static void cover_stretch(const struct maps_entry *stretch, void *context) {
    struct mapping **current = context, *begun = mapping_at(stretch->start);
    if (begun && LOAD(begun->file)) *current = begun;
    const struct mapping *mapping = *current;
    struct extent entry;
    if (!mapping || stretch->start >= mapping->start + mapping->length) return;
    struct open_file *file = mapping->file;
    if (!file->serving.due || !serving_entry(file, &entry)) return;
    if (maps_source(stretch, file)) {
        if (mapping_is_movable(stretch)) cover(mapping, stretch, &entry, false);
    } else if (known_chunk(mapping_serial(stretch), false)) {
        SYS(madvise, stretch->start, stretch->end - stretch->start, advice_for(mapping, &entry));
    }
}

// Counts what has been touched of a mapping since the last look, for an engine that cannot see it.
static void measure(struct open_file *file) {
    struct usage now = {.counting = true};
    struct serving *serving = &file->serving;
    if (!serving->start || !usage_add_mapping(&now, serving->start, serving->length)) return;
    if (now.bytes > serving->touched && ring_has_room())
        ring_post(USING, now.bytes - serving->touched, (double)(now.bytes - serving->touched) / now.bytes * now.runs, file->path, file->path_length);
    serving->touched = now.bytes;
}

// Looks at one file. Urgent says that the job, or a child of it, may have changed it. Returns whether it has new chunks.
static bool review(struct open_file *file, bool its_turn, bool urgent) {
    static int64_t measure_at;
    struct serving *serving = &file->serving;
    struct extent entry;
    bool listed = serving_entry(file, &entry), news = listed && entry.offset && entry.serial != serving->chunks_seen;
    if (!listed) entry = (struct extent){0};
    bool checking = news || (serving->overlaid && (its_turn || (urgent && file->unfollowed != LOAD(board->unfollowed))));
    if (checking && LOAD(serving->state) == SERVABLE) serving_check(file, -1, &entry);
    if (LOAD(serving->state) != SERVABLE) return overlays_remove(file, AT_FDCWD, file->path), false;
    if (!serving->announced) serving_report(file, -1, false);
    if (listed && entry.flags & MEASURE_USE && its_turn && clock_now() >= measure_at) measure(file), measure_at = clock_now() + MEASURE_PAUSE;
    if (news) serving->chunks_seen = entry.serial;
    return serving->due = news;
}

static void review_all(bool urgent) {
    static int turn;
    bool news = false;
    int watched = 0;
    struct open_file *file;
    uint32_t begun = LOAD(overlays_wanted);
    for (int cursor = 0; (file = file_next(&cursor));) {
        if (!file->mapped || (LOAD(file->serving.state) != SERVABLE && !file->serving.overlaid)) continue;
        if (LOAD(file->serving.state) == SERVABLE || !is_orphan(file)) news |= review(file, watched >= turn && watched < turn + CHECKS_A_REVIEW, urgent);
        watched++;
    }
    if (!watched) __atomic_compare_exchange_n(&overlays_wanted, &begun, 0, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    turn = turn + CHECKS_A_REVIEW < watched ? turn + CHECKS_A_REVIEW : 0;
    if (!news) return;
    sigset_t signals;
    struct mapping *current = NULL;
    gate_close(&signals);
    maps_each(cover_stretch, &current);
    gate_open(&signals);
}

// Reviews take at most a fortieth of a thread's time, unless the job keeps changing files.
void overlays_review_if_due(void) {
    uint32_t changes = LOAD(board->changes);
    int64_t began = clock_now();
    bool urgent = changes != LOAD(changes_reviewed);
    if ((!urgent && began < LOAD(review_at)) || scouting || !files_are_own()) return;
    // A thread that has heard of a change cannot go on while another's review is under way, and makes its own.
    bool busy = __atomic_exchange_n(&reviewing, true, __ATOMIC_ACQ_REL);
    if (busy && !urgent) return;
    KEEP_ERRNO;
    review_all(urgent);
    int64_t took = clock_now() - began;
    STORE(changes_reviewed, changes);
    STORE(review_at, began + (40 * took < REVIEW_PAUSE ? REVIEW_PAUSE : 40 * took < 10 * SECOND ? 40 * took : 10 * SECOND));
    if (!busy) STORE(reviewing, false);
}

static void after_fork(void) { reviewing = false; }

__attribute__((constructor)) static void follow_forks(void) { pthread_atfork(NULL, NULL, after_fork); }
