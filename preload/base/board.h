// The board that job and engine share. docs/job-engine.md has the rules; internal/protocol mirrors the layout.
#pragma once

#include "sys.h"

#define BOARD_MAGIC 0x3230647261426647ULL  // "GfBard02", whose end is the protocol version
#define SLOTS 65536
#define WAYS 8
#define MARK_WORDS (1 << 18)
#define CELLS (1 << 15)
#define CELL_TEXT 56
#define BELLS 1024
#define COPY_FOLDERS 32
#define COPY_MODE (S_IFREG | S_ISVTX | S_IRUSR)
#define NAME_LIMIT 3800  // longer paths are left alone
#define HEARTBEAT_LIMIT SECOND

enum state { NONE, PENDING, COPY, SOURCE, LOCAL, DATA, IGNORE, UNCACHED };
enum slot_flag { THROUGH_LINK = 1, WARM = 2, LATE = 4 };
enum event_kind { ASK = 1, DAMAGED, OPENED, PROGRESS, DROP, NOTE, DECODED, READ, EPOCH, USED, ENDED };
enum opened_how { FROM_COPY = 1, WAITED = 2, MISSED = 4, UNKNOWN = 8, IN_SAMPLE = 16 };
enum mode { TRACING = 1, GUESSING = 2 };
enum counter {
    HITS, LATES, MISSES, LOCAL_HITS, LOCAL_MISSES, COPY_BYTES, OPEN_WAIT, LOOP_WAIT, BATCHES,
    SAMPLES, SAMPLE_TIME, SAMPLE_CPU, WORKERS, DROPPED, MODE_WORD = 80
};

struct key {
    uint64_t low, high;
};

struct slot {
    uint32_t sequence, state, flags, generation;
    struct key key;
    int64_t checked;
    uint64_t serial, device, inode;
    int64_t size, blocks, accessed, modified, changed;
    uint32_t mode, user, group, links, block_size;
    uint32_t trust;  // milliseconds
};

struct event {
    uint16_t kind, length;  // length counts the text that follows
    int32_t pid;
    int64_t time, a, b;
    int32_t thread, rank, worker, unused;
};

// An event and its text fill the text of consecutive cells. Only the first cell's sequence is set.
struct cell {
    uint64_t sequence;
    char text[CELL_TEXT];
};

struct board {
    uint64_t magic;
    struct key token;
    int64_t revalidate, heartbeat, quiet_until, memory_budget;
    uint32_t generation, incarnation, resting, sweep, published, doorbell;
    uint64_t head, tail;
    uint64_t counters[256];  // enum counter names the first; internal/protocol has the rest
    uint32_t bells[BELLS];
    char socket[112];
    char copies[1024];
    uint32_t no_copies, replans;
    char engine_only[9000];
    struct slot slots[SLOTS];
    uint64_t marks[MARK_WORDS];
    struct cell ring[CELLS];
};

// NULL while this process runs without an engine.
extern struct board *board;

// What this process is in its job, or -1.
extern int32_t own_rank, own_worker;

static inline bool in_mode(int modes) { return board->counters[MODE_WORD] & modes; }

// A path as the board knows it.
struct name {
    struct key key;
    size_t length;
    char text[NAME_LIMIT + 1];
};

struct identity {
    int32_t process, thread;
};

// base/key.c
struct key key_of(const void *text, size_t length);
bool spell(struct name *name, int folder, const char *path);

// base/board.c
bool attach(const char *address);
enum state look_up(struct key key, struct slot *slot);
bool fresh(const struct slot *slot, int64_t at);
void mark(struct key key);
void mark_inode(uint64_t device, uint64_t inode);
bool marked(const struct slot *slot);
struct identity identity(void);
bool post(enum event_kind kind, int64_t a, int64_t b, const char *text, size_t length);
bool ring_has_room(void);
enum state ask(enum event_kind kind, const struct name *name, struct slot *slot);
