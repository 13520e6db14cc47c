// A Bloom filter of the files that the job has changed.
#include "board.h"

enum { BY_BASE_NAME = 1, BY_INODE_NUMBER, DELETED, FOLDER_BY_NAME, FOLDER_BY_INODE };

static uint64_t bits_of(struct key key) {
    return 1ULL << key.high % 64 | 1ULL << (key.high >> 8) % 64 | 1ULL << (key.high >> 16) % 64;
}

static bool has_key(struct key key) {
    size_t group = key.low % MODIFIED_WORDS / 64;
    if (!(LOAD(board->modified_in_use[group / 64]) >> group % 64 & 1)) return false;
    return (LOAD(board->modified[key.low % MODIFIED_WORDS]) & bits_of(key)) == bits_of(key);
}

bool modified_has_key(struct key key) { return has_key(key); }

void modified_add(struct key key) {
    size_t group = key.low % MODIFIED_WORDS / 64;
    uint64_t *in_use = &board->modified_in_use[group / 64], bit = 1ULL << group % 64;
    if (!(LOAD(*in_use) & bit)) __atomic_fetch_or(in_use, bit, __ATOMIC_SEQ_CST);
    uint64_t before = __atomic_fetch_or(&board->modified[key.low % MODIFIED_WORDS], bits_of(key), __ATOMIC_SEQ_CST);
    if (~before & bits_of(key)) ADD(board->changes, 1);
}

// The engine makes this key too.
static struct key inode_key(uint64_t device, uint64_t inode) {
    return key_of((uint64_t[]){device, inode}, 2 * sizeof inode);
}

static struct key pair_key(uint64_t kind, uint64_t a, uint64_t b) {
    uint64_t low = scramble(scramble(scramble(kind) ^ a) ^ b);
    return (struct key){low, scramble(low)};
}

static struct key base_name_key(const char *path, int64_t size) {
    const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
    return pair_key(BY_BASE_NAME, key_of(base, strlen(base)).low, size);
}

// Adds a file for all of its paths. On a second mount of its source it has another device number,
// and is known by its size together with its base name or its inode number.
void modified_add_file(const char *path, const struct stat *status) {
    modified_add(inode_key(status->st_dev, status->st_ino));
    modified_add(base_name_key(path, status->st_size));
    modified_add(pair_key(BY_INODE_NUMBER, status->st_ino, status->st_size));
}

bool modified_has(const char *path, const struct slot *slot) {
    return LOAD(board->changes) &&
           (has_key(slot->key) || has_key(inode_key(slot->device, slot->inode)) ||
            has_key(base_name_key(path, slot->size)) || has_key(pair_key(BY_INODE_NUMBER, slot->inode, slot->size)));
}

// Says that a file has lost its last name, so that its inode number may come to mean another file.
void modified_add_deleted(const struct stat *status) { modified_add(pair_key(DELETED, status->st_dev, status->st_ino)); }

bool modified_has_deleted(const struct slot *slot) { return has_key(pair_key(DELETED, slot->device, slot->inode)); }

static struct key folder_name_key(const char *path, size_t length) {
    const char *slash = memrchr(path, '/', length), *base = slash ? slash + 1 : path;
    return pair_key(FOLDER_BY_NAME, key_of(base, path + length - base).low, 0);
}

// Adds a folder whose names the job has changed. On a second mount it has the same base name or inode number.
void modified_add_folder(const char *path, size_t length, uint64_t inode) {
    modified_add(folder_name_key(path, length));
    modified_add(pair_key(FOLDER_BY_INODE, inode, 0));
}

bool modified_has_folder(const char *path, size_t length, uint64_t inode) {
    return LOAD(board->changes) && (has_key(folder_name_key(path, length)) || has_key(pair_key(FOLDER_BY_INODE, inode, 0)));
}
