// Keeps this process's account of where its time goes, and reports what it uses of large files. docs/gain-model.md says what for.
#include "redirect.h"

#include <pthread.h>

#define BLOCKED (SECOND / 10000)  // a call that took less was answered from memory
#define STALL (SECOND / 1000)
#define REPORT_PAUSE (SECOND / 10)
#define MEASURE_PAUSE (SECOND / 5)
#define MEASURED_AT_ONCE 8  // mappings

static struct account *own, *parents;
static bool forked, has_mappings;

static struct account *account_of(int32_t pid) { return &board->accounts[pid % ACCOUNTS]; }

// NULL if nothing is to be counted. Threads that race here write the same.
static struct account *account(void) {
    if (!board || scouting) return NULL;
    if (LOAD(own)) return own;
    if (!files_are_own()) return NULL;
    int32_t pid = SYS(getpid, 0), parent = SYS(getppid, 0);
    static struct account unseen;  // for a process whose place on the board a living one has
    struct account *mine = account_of(pid);
    int32_t holder = LOAD(mine->pid);
    if (holder > 0 && holder != pid && !in_namespace && SYS(kill, holder, 0) == 0) mine = &unseen;
    *mine = (struct account){.pid = pid, .parent = parent, .flags = (forked ? FORKED : 0) | (in_namespace ? FOREIGN : 0), .began = clock_now()};
    parents = account_of(parent);
    return STORE(own, mine), mine;
}

static bool on_main_thread(void) {
    struct identity self = identity_of_thread();
    return self.process == self.thread;
}

static void measure_mappings(int64_t now, bool at_end);

struct timing account_begin(enum spending what) {
    struct account *mine = account();
    bool main = mine && on_main_thread();
    if (!mine || (!main && what >= LISTS)) return (struct timing){0};
    struct timing timing = {clock_now(), what, main};
    if (what == IDLES) STORE(mine->idle_since, timing.began);
    if (what == SLEEPS) STORE(mine->sleeping_since, timing.began);
    if (!main) ADD(mine->stalled, 1);
    return timing;
}

int64_t account_end(struct timing *timing) {
    struct account *mine = LOAD(own);
    if (!timing->began || !mine) return 0;
    int64_t now = clock_now(), took = now - timing->began;
    timing->began = 0;
    if (!timing->main) {
        int32_t at_once = ADD(mine->stalled, -1);
        if (took >= STALL) ADD(mine->stalls, 1);
        if (took >= STALL && at_once > LOAD(mine->most_stalled)) STORE(mine->most_stalled, at_once);
    }
    switch (timing->what) {
    case WAITS_FOR_ENGINE: ADD(mine->engine_wait[!timing->main], took); break;
    case WAITS_FOR_SOURCE:
        if (took >= BLOCKED) ADD(mine->source_wait[!timing->main], took);
        break;
    case LISTS:
        if (took >= BLOCKED) ADD(mine->listing, took);
        break;
    case IDLES: STORE(mine->idle_since, 0), ADD(mine->idle, took); break;
    case SLEEPS: STORE(mine->sleeping_since, 0), ADD(mine->slept, took); break;
    }
    if (timing->what >= IDLES && LOAD(has_mappings)) measure_mappings(now, false);
    return took;
}

// These are for a wait for the engine that may lie beside others of its thread.
void account_request_begins(void) {
    struct account *mine = account();
    if (mine) ADD(mine->stalled, 1);
}

void account_request_ends(int64_t began, bool overlapping) {
    struct account *mine = account();
    struct timing timing = {began, WAITS_FOR_ENGINE, !overlapping && on_main_thread()};
    if (!mine) return;
    if (timing.main) ADD(mine->stalled, -1);
    account_end(&timing);
}

// Call for each open of data. Whether someone was waiting for it tells a pool that works in turns from one that works ahead.
void account_call(void) {
    struct account *mine = account();
    if (!mine) return;
    bool main = on_main_thread();
    if (main && own_worker >= 0) return;
    const struct account *waiter = main ? parents : mine;
    ADD(mine->calls[!main], 1);
    if (LOAD(waiter->idle_since) && (!main || LOAD(waiter->pid) == mine->parent)) ADD(mine->awaited[!main], 1);
}

// Call after a stat or the like. Once one has been slow, the engine is told of all, since it may be why they are quick.
void account_look(int folder, const char *path, int64_t took, int how) {
    static bool any_slow;
    struct account *mine = account();
    struct name name;
    if (!mine) return;
    if (took >= BLOCKED) ADD(*(!on_main_thread() ? &mine->source_wait[1] : fetching_sample ? &mine->source_wait[0] : &mine->listing), took);
    if (took >= STALL && board->listings[0]) STORE(any_slow, true);  // the engine lists only what is remote
    if (how & FROM_COPY || took >= STALL || (LOAD(any_slow) && !how && !fetching_sample))
        if (path_normalize(&name, folder, path) && ring_has_room()) ring_post(CHECKED, how, took, name.text, name.length);
}

static void report(struct open_file *file, struct consumption used, int64_t bytes, int64_t runs) {
    char text[sizeof used + NAME_LIMIT];
    if (file->path_length > NAME_LIMIT - sizeof used || !ring_has_room()) return;
    used.size = file->usage.size != UNKNOWN_SIZE ? file->usage.size : LOAD(file->serving.state) == SERVABLE ? file->source.size : 0;
    if (LOAD(file->on_copy)) used.served = bytes;
    memcpy(text, &used, sizeof used);
    memcpy(text + sizeof used, file->path, file->path_length);
    ring_post(CONSUMED, bytes, runs, text, sizeof used + file->path_length);
    account_call();
}

// Reports the reads of a large file since the last report, if one is due.
void account_reads(struct open_file *file, bool at_end) {
    struct usage *usage = &file->usage;
    struct unreported *news = &usage->unreported;
    if (!usage->counting || scouting || news->bytes <= 0 || (usage->size == UNKNOWN_SIZE && usage->farthest <= SMALL_FILE_LIMIT)) return;
    int64_t now = at_end ? 0 : clock_now();
    if (!news->since) news->since = now;
    if (!at_end && now - news->since < REPORT_PAUSE) return;
    struct unreported told = *news;
    *news = (struct unreported){.since = now};
    report(file, (struct consumption){.took = told.took, .served = told.served}, told.bytes, told.runs);
}

// Reports what a look at the file's latest mapping has found, beyond what the last look did. Chunks that are laid over
// it, and a lack of memory, take pages away in between.
void account_touched(struct open_file *file, int64_t bytes, int64_t runs, int64_t samples) {
    struct latest_mapping *mapping = &file->usage.mapping;
    const struct mapping *known = mapping_at(mapping->start);
    int64_t more = bytes > mapping->bytes ? bytes - mapping->bytes : 0, further = runs > mapping->runs ? runs - mapping->runs : 0;
    mapping->bytes = bytes, mapping->runs = runs;
    if (scouting || (!more && !(samples && bytes))) return;
    double covered = file->serving.length > 0 ? (double)file->serving.covered / file->serving.length : 0;
    struct consumption used = {.flags = OF_MAPPING | (known && known->advice == MADV_RANDOM ? NO_READAHEAD : 0), .samples = samples};
    if (!more) more = getpagesize();  // which carries the share that is served
    used.served = more * (covered < 1 ? covered : 1);
    report(file, used, more, further);
}

// Call as a file is mapped.
void account_mapped(struct open_file *file, void *start, size_t length) {
    if (!file->usage.counting || length <= SMALL_FILE_LIMIT || !account()) return;
    file->usage.mapping = (struct latest_mapping){.start = (uintptr_t)start, .length = length};
    if (file->usage.size == UNKNOWN_SIZE && LOAD(file->serving.state) != SERVABLE) return;
    if (!__atomic_exchange_n(&has_mappings, true, __ATOMIC_ACQ_REL)) report(file, (struct consumption){.flags = OF_MAPPING}, 0, 0);
}

static int64_t measure_at, samples_measured;

// Looks at some of the mappings that last, in turn. That takes at most a hundredth of the time.
static void measure_mappings(int64_t now, bool at_end) {
    static int turn;
    if ((now < LOAD(measure_at) && !at_end) || !files_are_own()) return;
    KEEP_ERRNO;
    STORE(measure_at, now + MEASURE_PAUSE);
    struct open_file *file, *chosen[MEASURED_AT_ONCE];
    struct usage found[MEASURED_AT_ONCE];
    int count = 0, all = 0, touched = 0;
    for (int cursor = 0; (file = file_next(&cursor));)
        if (file->usage.counting && file->usage.mapping.start && all++ >= turn && count < MEASURED_AT_ONCE) chosen[count++] = file;
    turn = turn + MEASURED_AT_ONCE < all ? turn + MEASURED_AT_ONCE : 0;
    for (int i = 0; i < count; i++) {
        found[i] = (struct usage){.counting = true};
        usage_add_mapping(&found[i], chosen[i]->usage.mapping.start, chosen[i]->usage.mapping.length);
        touched += found[i].bytes > 0;
    }
    // The samples since the last look are shared among the mappings that are in use.
    int64_t samples = touched ? LOAD(own->samples) - samples_measured : 0;
    samples_measured += samples;
    for (int i = 0; i < count; i++) {
        int64_t share = found[i].bytes ? samples / touched-- : 0;
        account_touched(chosen[i], found[i].bytes, found[i].runs, share);
        samples -= share;
    }
    int64_t took = clock_now() - now;
    if (100 * took > MEASURE_PAUSE) STORE(measure_at, now + 100 * took);
}

// Call as a dataset has made samples.
void account_made(int64_t samples, int64_t time) {
    struct account *mine = account();
    if (!mine) return;
    if (own_worker >= 0) mine->flags |= LOADER_WORKER;
    ADD(mine->samples, samples);
    if (on_main_thread()) ADD(mine->making, time);
    if (LOAD(has_mappings)) measure_mappings(clock_now(), false);
}

// Call as a loop has received a batch.
void account_received(void) {
    struct account *mine = account();
    if (mine && own_worker < 0) mine->flags |= HAS_LOOP;
}

EXPORT void gofetch_exiting(void) {
    struct account *mine = account();
    if (mine) STORE(mine->exiting, clock_now());
}

// Call as the process ends.
void account_close(void) {
    if (LOAD(has_mappings) && account()) measure_mappings(clock_now(), true);
}

static void after_fork(void) {
    own = NULL, forked = true, measure_at = samples_measured = 0;
}

__attribute__((constructor)) static void follow_forks(void) { pthread_atfork(NULL, NULL, after_fork); }
