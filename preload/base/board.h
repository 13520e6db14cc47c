// The board that job and engine share. docs/job-engine.md has the rules, and abi_gen.h the layout.
#pragma once

#include "sys.h"

#include "../abi_gen.h"

#define QUIET_TIME (60 * SECOND)  // how long no process waits for the engine, after one wait has run out

// NULL while this process runs without an engine.
extern struct board *board;

// The board came through the socket.
extern bool in_namespace;

// What this process is in its job, or -1.
extern int32_t own_rank, own_worker;

static inline bool board_in_mode(int modes) { return board->counters[MODE_WORD] & modes; }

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
bool path_normalize(struct name *name, int folder, const char *path);
bool path_may_be_data(const struct name *name);

// base/attach.c
bool board_attach(const char *address);
// Returns a connection to a socket of this user's, on which each wait is bounded, or -1.
int socket_connect(const char *name);
// Whether this process is in a container that lacks the cache directory. If so, the summary is told.
bool cache_out_of_view(void);

// base/board.c
enum state slot_look_up(struct key key, struct slot *slot);
bool slot_is_fresh(const struct slot *slot, int64_t at);
struct identity identity_of_thread(void);
bool ring_post(enum event_kind kind, int64_t a, int64_t b, const char *text, size_t length);
bool ring_has_room(void);
int64_t engine_silence(int64_t at);
bool board_worth_waiting(int64_t at);
enum state slot_ask(enum event_kind kind, int64_t detail, const struct name *name, struct slot *slot);

// base/extents.c
uint64_t extent_version(const struct slot *source);
bool extent_of_file(uint64_t version, struct extent *entry);
bool extent_at(const struct extent *entry, int64_t offset, unsigned least_level, struct extent *found);
void extent_await_file(uint64_t version);

// base/removal.c
uint32_t *removal_begin(int folder, const char *path);
void removal_end(uint32_t *users);
bool removal_await_hidden(int folder, const char *path, int64_t *deadline);

// base/modified.c
void modified_add(struct key key);
bool modified_has_key(struct key key);
void modified_add_file(const char *path, const struct stat *status);
bool modified_has(const char *path, const struct slot *slot);
void modified_add_folder(const char *path, size_t length, uint64_t inode);
bool modified_has_folder(const char *path, size_t length, uint64_t inode);
void modified_add_deleted(const struct stat *status);
bool modified_has_deleted(const struct slot *slot);
