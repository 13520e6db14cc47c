// What the libc wrappers call.
#pragma once

#include "../base/board.h"

#include <signal.h>

#define UNKNOWN_SIZE (-1)
#define OWN_OFFSET (-1)  // as a read's offset: the descriptor's

// Reading a small file to its end, just after opening it, is not to cost a look at the source.
#define GRACE (SECOND / 10)

// What a thread spends time on. The last three count only for a process's main thread.
enum spending { WAITS_FOR_ENGINE, WAITS_FOR_SOURCE, LISTS, IDLES, SLEEPS };

struct timing {
    int64_t began;  // 0 if it is not counted
    enum spending what;
    bool main;
};

// One call to open, from before it is passed on until after.
struct opening {
    enum { UNWATCHED, WATCHED, READING, WRITING } purpose;
    enum state state;
    bool waited, warm, code;
    bool foreseen;  // the engine was fetching it already
    int64_t size;  // of a file whose use may be worth reporting, UNKNOWN_SIZE, or else 0
    struct timing timing;
    struct name name;
};

// What the job has used of a file. It is a hint, which threads that share a descriptor may garble.
struct usage {
    bool counting;
    bool inherited;    // through a fork
    int64_t size;      // or UNKNOWN_SIZE
    int64_t position;  // the descriptor's offset, as far as the wrappers have seen
    int64_t bytes, runs, run_end, farthest;
    int64_t advised;  // bytes that the job has had the kernel read ahead
    // For the summary: its reads since the last report, and its latest mapping with what had been touched at the last look.
    struct unreported { int64_t bytes, runs, served, took, since; } unreported;
    struct latest_mapping { uintptr_t start; int64_t length, bytes, runs; } mapping;
};

// What is known of an open at the source, whose reads and mappings may be served from extents.
struct serving {
    enum { UNSEEN, SERVABLE, UNSERVABLE } state;
    bool in_sample;  // it was opened by a DataLoader's dataset
    bool announced;  // the engine has been told of it
    bool asked;      // the server has been asked for its attributes, if that was needed
    bool overlaid;   // chunks have been mapped over it
    bool due;        // it has new chunks, for the review that is under way
    uint32_t changes;  // the board's count, when the job was last seen not to have changed it
    uint64_t version;
    uint64_t chunks_seen;  // the serial of the file's own entry, when its mappings were last overlaid
    int64_t opened, reported;
    int64_t reported_bytes, reported_runs;
    // Its latest mapping, with the bytes of it that chunks cover and that had been touched at the last look.
    uintptr_t start;
    int64_t length, covered, touched;
};

// One open that was answered from a copy, or whose use is counted. Duplicates and mappings share it.
struct open_file {
    uint32_t users, descriptors;  // users counts descriptors and mappings
    bool on_copy;
    bool mapped;
    bool streamed;       // a stream reads it, perhaps by a function that has no wrapper
    bool orphaned;       // the source was not found at the last look
    bool overdue;        // a move to the source has failed, and is to be tried again
    bool ended;          // a read has found the end
    uint32_t unfollowed;  // the board's, at the last check
    uint32_t renames;     // the board's, before that look for the source
    int64_t checked;      // when the source was last seen to equal the copy
    int64_t grace_end;
    uint64_t copy_inode;
    struct timespec copy_written;
    void *lock;  // a mapping of the source that keeps a shared flock alive without a descriptor
    pid_t locker;  // the process that has that mapping, which no child inherits
    struct slot source;
    struct usage usage;
    struct serving serving;
    size_t path_length;
    char path[NAME_LIMIT + 1];
};

enum { RECORDED_OPENS = 1 << 17 };

// What each open writes, apart from the words that each call reads.
extern struct open_counts {
    CACHE_LINE uint32_t on_copy;  // how many open_files there are on copies
    uint64_t opened;              // how many data files this process has opened
    uint64_t last_key;            // the low half of the latest one's key
    uint64_t *keys;               // once the hooks have asked for them, those of the latest RECORDED_OPENS, by count
} open_counts;

// redirect/redirect.c
extern bool scouting;                  // this process is a scout, whose calls are not the job's
void scout_sleeps(void);
extern __thread bool fetching_sample;  // this thread is inside a DataLoader's fetch
int redirect_before_open(struct opening *opening, int folder, const char *path, int flags);
void redirect_after_open(struct opening *opening, int fd);
bool redirect_stat(int folder, const char *path, bool follow, struct slot *slot);
int redirect_open_for_scout(const char *path, int64_t most_at_source);
void redirect_report(const struct opening *opening, enum counter counter, int how, int fd);
enum state family_state(const struct name *name);

// redirect/objects.c
int object_open_for_scout(const char *name, int64_t most_at_source);

// redirect/stalls.c
extern int samples_under_way;  // on all threads
void stalls_follow_open(const struct name *name, bool stalled);

// redirect/account.c
struct timing account_begin(enum spending what);
int64_t account_end(struct timing *timing);
void account_request_begins(void);
void account_request_ends(int64_t began, bool overlapping);
void account_call(void);
void account_look(int folder, const char *path, int64_t took, int how);
void account_reads(struct open_file *file, bool at_end);
void account_mapped(struct open_file *file, void *start, size_t length);
void account_touched(struct open_file *file, int64_t bytes, int64_t runs, int64_t samples);
void account_made(int64_t samples, int64_t time);
void account_received(void);
void account_close(void);

// Has the value of the call, whose time it counts.
#define TIMED(what, call)                           \
    ({                                              \
        struct timing timing = account_begin(what); \
        __auto_type timed = call;                   \
        account_end(&timing);                       \
        timed;                                      \
    })

// redirect/files.c
extern int files_end;  // no descriptor at or above this has an open_file
void files_set_vforks_seen(bool seen);
void files_before_vfork(void);
bool files_are_own(void);
struct open_file *file_at(int fd);
struct open_file *file_next(int *cursor);
struct open_file *file_create(int fd, const char *path, size_t length);
void file_duplicated(int fd, int duplicate);
void file_closing(int fd);
void file_release(struct open_file *file);
void file_unlock(struct open_file *file);
void gate_enter(void);
void gate_leave(void);
void gate_close(sigset_t *saved);
void gate_open(const sigset_t *saved);

// The descriptor's open_file, unless this process is a scout.
static inline struct open_file *file_of(int fd) { return fd < LOAD(files_end) && !scouting ? file_at(fd) : NULL; }

// redirect/copies.c
bool slot_same_version(const struct stat *status, const struct slot *slot);
struct open_file *copy_remember(int fd, const struct stat *copy, const char *path, size_t length, const struct slot *slot);
struct open_file *copy_with_status(const struct stat *status);
int copy_open_serial(uint64_t serial, int flags);
int copy_open(const struct name *name, const struct slot *slot, int flags);
uint64_t copy_serial(int fd);
struct open_file *copy_behind(int fd, const struct stat *status);
bool copy_source_stat(int fd, const struct stat *status, struct slot *slot);
int source_reopen(struct open_file *file, int folder, const char *path);

// A source that was not found may have been between two names, so it is looked for again after each rename.
static inline bool is_orphan(const struct open_file *file) {
    return file->orphaned && (file->renames == LOAD(board->renames) || modified_has_deleted(&file->source));
}

bool copy_leave(struct open_file *file, int folder, const char *path);
void copies_leave_file(uint64_t device, uint64_t inode, int folder, const char *path);
void copies_leave_descriptor(int fd);
bool copy_flock(int fd, int operation, int *error);

// redirect/mappings.c
#define MAPPINGS_MOVE_DESCRIPTORS 3  // how many files of /proc a move has open at once
struct mapping {
    uintptr_t start;  // 0 while the entry is free
    size_t length;
    struct open_file *file;
    int advice;  // the job's, on readahead
};
extern uint32_t mappings_count;
struct mapping *mapping_at(uintptr_t start);
bool mapping_add(struct open_file *file, void *start, size_t length);
void mapping_remove(void *start, size_t length);
uint64_t mapping_serial(const struct maps_entry *entry);
bool mapping_is_movable(const struct maps_entry *entry);
bool mapping_replace(const struct maps_entry *entry, int fd, bool untouched);
void mappings_move(const struct open_file *file, int source);

// redirect/serving.c
bool serving_begin(struct open_file *file, int fd, int holding_flags);
bool serving_entry(struct open_file *file, struct extent *entry);
bool serving_check(struct open_file *file, int fd, const struct extent *entry);
void serving_report(struct open_file *file, int fd, bool at_end);
bool serving_read(struct open_file *file, int fd, const struct iovec *parts, int count, int64_t offset, ssize_t *got);
void serving_missed(struct open_file *file, int fd, ssize_t got);
int64_t serving_will_need(struct open_file *file, int fd, int64_t offset, int64_t length);
void serving_lock(int fd);

static inline bool may_be_served(const struct open_file *file) { return file && LOAD(file->serving.state) != UNSERVABLE; }

// redirect/listings.c
const struct listing_head *listing_begin(int fd, int64_t *join);
const struct listing_head *listing_join(int fd, int64_t began);
bool listing_lacks(int folder, const char *path, bool to_open);
void listing_found(int folder, const char *path);
int listing_after_look(int folder, const char *path, int64_t began, int result);
void listing_changed(int folder, const char *path);
void listing_changed_by_open(int fd);

// redirect/views.c
bool view_read(const struct extent *chunk, char *to, int64_t length, int64_t offset);
void views_remove(uint64_t version);

// redirect/overlays.c
extern uint32_t overlays_wanted;  // 0 unless this process has a mapping that chunks cover, or may come to
void overlays_begin(struct open_file *file, int fd, const struct maps_entry *made);
void overlays_review_if_due(void);
void overlays_remove(struct open_file *file, int folder, const char *path);
bool overlays_leave(uintptr_t start, size_t length);
void overlays_count_mappings(int change);
void overlays_count_use(struct open_file *file, int64_t touched);

// redirect/changes.c
extern uint32_t changes_seen;
void changes_review(void);
void changes_review_if_due(void);
void changes_retry_move(struct open_file *file, int error);
void changes_record(int folder, const char *path, const struct stat *status);
void changes_record_descriptor(int fd, const char *path);
void changes_record_writable(int fd, const struct stat *status);
void changes_record_mappings(void);
void recheck_before_read(struct open_file *file, int fd, int64_t offset, size_t length);
bool recheck_before_stat(struct open_file *file);

// Moves this process's descriptors and mappings off the copies of what the job has changed. It is
// called wherever a process may have heard from another, and costs a few loads if there is no news.
static inline void changes_notice(void) {
    if (LOAD(overlays_wanted)) overlays_review_if_due();
    if (LOAD(open_counts.on_copy) && LOAD(board->changes) != LOAD(changes_seen)) changes_review_if_due();
}

// redirect/inherit.c
void inherit_offer(int fd);
void inherit_offer_all(void);
void inherit_offer_name(const struct stat *status, int folder, const char *path);
bool inherit_name(const struct slot *source, struct name *name);
void inherit_all(bool mappings_too);

// redirect/children.c
void children_set_followed(bool followed);
void child_waited_for(pid_t pid);
void shell_waited_for(void);

// redirect/usage.c
void usage_begin(int fd, const struct name *name, int64_t size);
void usage_add(struct usage *usage, int64_t offset, int64_t length);
void usage_advise(struct open_file *file, int64_t length);
void usage_reach(struct usage *usage, int64_t position);
bool usage_add_mapping(struct usage *usage, uintptr_t start, size_t length);
void usage_set_size(struct usage *usage, int64_t size);
void usage_report(struct open_file *file);
void usage_report_all(void);

// redirect/trace.c
void trace_reads(int fd, uint64_t key);
void trace_read(int fd, int64_t offset, ssize_t length);

// libc/mutate.c
void changes_before_write(int folder, const char *path);
