// Counts how much of a large file the job uses in one open, so that the engine can tell whether whole copies pay.
#include "redirect.h"

#include <pthread.h>

static void start_over(struct usage *usage) { usage->bytes = usage->runs = usage->farthest = usage->advised = 0, usage->run_end = -1; }

// The size may be UNKNOWN_SIZE. The descriptor has an open_file already if it leads to a copy.
void usage_begin(int fd, const struct name *name, int64_t size) {
    if (size != UNKNOWN_SIZE && size <= SMALL_FILE_LIMIT) return;
    struct open_file *file = file_at(fd);
    if (!file) file = file_create(fd, name->text, name->length);
    if (!file) return;
    file->usage = (struct usage){.counting = true, .size = size, .run_end = -1};
    if (LOAD(file->on_copy)) return;
    file->source.key = name->key;
    file->serving = (struct serving){.in_sample = fetching_sample, .opened = clock_now()};
}

void usage_add(struct usage *usage, int64_t offset, int64_t length) {
    if (!usage->counting || length <= 0) return;
    if (offset == OWN_OFFSET) offset = usage->position, usage->position += length;
    if (offset != usage->run_end) ADD(usage->runs, 1), usage->unreported.runs++;
    ADD(usage->bytes, length), usage->unreported.bytes += length;
    usage->run_end = offset + length;
    if (usage->run_end > usage->farthest) usage->farthest = usage->run_end;
}

// An open that only gives advice stands for the reads to come, through another. A length of 0 reaches to the end.
void usage_advise(struct open_file *file, int64_t length) {
    if (file && (length > 0 || file->usage.size != UNKNOWN_SIZE)) ADD(file->usage.advised, length > 0 ? length : file->usage.size);
}

// Says where the offset has got to with no seek. What lies between was read unseen, as stdio reads.
void usage_reach(struct usage *usage, int64_t position) {
    if (position < 0) return;
    usage_add(usage, OWN_OFFSET, position - usage->position);
    usage->position = position;
}

// Counts the pages of a mapping that this process has touched, with the neighbours that the kernel mapped
// unasked. Those of a large one are estimated from evenly spread windows. Returns false if they cannot be told.
bool usage_add_mapping(struct usage *usage, uintptr_t start, size_t length) {
    enum { WINDOW = 512, WINDOWS = 32, PRESENT_BIT = 63 };
    if (!usage->counting) return true;
    long fd = SYS(openat, AT_FDCWD, "/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    int64_t page = getpagesize(), pages = (length + page - 1) / page, seen = 0, present = 0, runs = 0;
    int64_t step = pages > WINDOW * WINDOWS ? pages / WINDOWS : WINDOW;
    uint64_t entries[WINDOW];
    bool in_run = false;
    for (int64_t first = 0; first < pages; first += step) {
        int64_t count = pages - first < WINDOW ? pages - first : WINDOW;
        count = SYS(pread64, fd, entries, count * sizeof *entries, (start / page + first) * sizeof *entries) / (long)sizeof *entries;
        for (int64_t i = 0; i < count; i++, seen++) {
            bool touched = entries[i] >> PRESENT_BIT;
            present += touched, runs += touched && !in_run, in_run = touched;
        }
    }
    SYS(close, fd);
    if (!seen) return false;
    double scale = (double)pages / seen;
    ADD(usage->bytes, (int64_t)(present * scale) * page);
    ADD(usage->runs, present == seen ? 1 : (int64_t)(runs * scale));
    if ((int64_t)length > usage->farthest) usage->farthest = length;
    return true;
}

// Takes a size that the job has found out for itself.
void usage_set_size(struct usage *usage, int64_t size) {
    usage->size = size;
    if (size <= SMALL_FILE_LIMIT) usage->counting = false;
}

void usage_report(struct open_file *file) {
    struct usage *usage = &file->usage;
    if (!usage->counting || scouting) return;
    account_reads(file, true);
    usage->counting = false;
    serving_report(file, -1, true);
    if (!usage->bytes && usage->advised) usage->bytes = usage->farthest = usage->advised, usage->runs = 1;
    bool large = usage->size != UNKNOWN_SIZE || usage->farthest > SMALL_FILE_LIMIT;
    if (large && (usage->bytes || !usage->inherited) && ring_has_room())
        ring_post(USED, usage->bytes, usage->runs, file->path, file->path_length);
}

// Reports the files that are still open, and were never mapped, as the process ends. Mappings that chunks may cover are counted.
__attribute__((destructor)) void usage_report_all(void) {
    if (!LOAD(files_end) || !files_are_own()) return;
    account_close();
    struct open_file *file;
    for (int cursor = 0; LOAD(overlays_wanted) && !scouting && (file = file_next(&cursor));) {
        struct usage left = {.counting = true};
        if (file->serving.start && usage_add_mapping(&left, file->serving.start, file->serving.length)) overlays_count_use(file, left.bytes);
    }
    for (int fd = 0; fd < LOAD(files_end); fd++) {
        file = file_of(fd);
        if (!file || !file->usage.counting || file->mapped) continue;
        // Only a stream's reads are still uncounted. An inherited offset may have been moved by another process.
        if (!file->usage.inherited) usage_reach(&file->usage, SYS(lseek, fd, 0, SEEK_CUR));
        usage_report(file);
    }
}

// A child reports only what it has read itself.
static void after_fork(void) {
    struct open_file *file;
    for (int cursor = 0; (file = file_next(&cursor));) {
        if (!file->usage.counting) continue;
        start_over(&file->usage), file->usage.inherited = true;
        file->usage.unreported = (struct unreported){0}, file->usage.mapping.bytes = file->usage.mapping.runs = 0;
        file->serving.reported_bytes = file->serving.reported_runs = file->serving.touched = 0;
    }
}

__attribute__((constructor)) static void follow_forks(void) { pthread_atfork(NULL, NULL, after_fork); }
