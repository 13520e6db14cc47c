// The board that job and engine share. docs/job-engine.md has the rules, and abi_gen.h the layout.
#pragma once

#include "sys.h"

#include "../abi_gen.h"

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
bool path_may_be_data(const struct name *name);

// base/attach.c
bool attach(const char *address);
// Returns a connection to a socket of this user's, on which each wait is bounded, or -1.
int connect_to(const char *name);
// Whether this process is in a container that lacks the cache directory. If so, the summary is told.
bool cache_out_of_view(void);

// base/board.c
enum state look_up(struct key key, struct slot *slot);
bool fresh(const struct slot *slot, int64_t at);
struct identity identity(void);
bool post(enum event_kind kind, int64_t a, int64_t b, const char *text, size_t length);
bool ring_has_room(void);
enum state ask(enum event_kind kind, int64_t detail, const struct name *name, struct slot *slot);

// base/removal.c
uint32_t *begin_removal(int folder, const char *path);
void end_removal(uint32_t *users);
bool await_hidden_files(int folder, const char *path, int64_t *deadline);

// base/marks.c
void mark(struct key key);
void mark_file(const char *path, const struct stat *status);
bool marked(const char *path, const struct slot *slot);
void mark_deleted(const struct stat *status);
bool marked_deleted(const struct slot *slot);
