// Reads and writes the entries of decoded and prepared samples (python/gofetch/_sample_cache/store.py). The calls
// bypass libc, so that the cache's own files are never taken for the job's data.
#include "../base/board.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>

enum { MEASURES = 1, LOOKS = 2, STORES = 4 };

#define SUMS 16
#define KEY_AT 24
#define HEADER 64
#define ENTRY_LIMIT (256 << 20)
#define KEPT_HEAP (48 << 20)
#define SAMPLE_BIT (1ULL << 63)
#define PATH_ROOM (sizeof board->copies + 64)

static int64_t value(int counter) { return LOAD(board->counters[counter]); }

#ifdef __x86_64__
#include <cpuid.h>
static bool has_instruction(void) {
    unsigned a, b, c = 0, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_SSE4_2;
}
#define CRC_WORD(sum, word) __asm__("crc32q %1, %0" : "+r"(sum) : "r"(word))
#else
static bool has_instruction(void) { return getauxval(AT_HWCAP) & 1 << 7; }  // HWCAP_CRC32
#define CRC_WORD(sum, word) __asm__(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(sum) : "r"(word))
#endif

static uint32_t crc_bytes(uint32_t sum, const uint8_t *from, const uint8_t *end) {
    for (; from < end; from++) {
        sum ^= *from;
        for (int bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (sum & 1 ? 0x82f63b78 : 0);
    }
    return sum;
}

// The CRC-32C of each quarter of what follows the sums. Four at once hide the instruction's latency.
static void checksum(const uint8_t *entry, size_t size, uint32_t out[4]) {
    static int quick;  // 0 until it is known; asking the processor is slow in a virtual machine
    if (!LOAD(quick)) STORE(quick, has_instruction() ? 1 : -1);
    const uint8_t *data = entry + SUMS;
    size_t part = (size - SUMS) / 32 * 8, done = 0;
    uint64_t sums[4] = {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX};
    for (size_t end = quick > 0 ? part : 0; done < end; done += 8) {
        for (int i = 0; i < 4; i++) {
            uint64_t word;
            memcpy(&word, data + i * part + done, 8);
            CRC_WORD(sums[i], word);
        }
    }
    for (int i = 0; i < 4; i++) out[i] = ~crc_bytes(sums[i], data + i * part + done, i < 3 ? data + (i + 1) * part : entry + size);
}

static struct key key_at(const uint8_t *bytes) {
    struct key key;
    memcpy(&key, bytes, sizeof key);
    return key;
}

static void report(const char *what, struct key key) { ring_post(DECODED, key.low, key.high, what, 1); }

static void sample_path(char *path, struct key key) {
    snprintf(path, PATH_ROOM, "%.1023s/%02x/%016llx", board->copies, (unsigned)(key.low % COPY_FOLDERS), key.low | SAMPLE_BIT);
}

static bool stays_in_memory(struct key key) { return (int64_t)(key.high & 0xffff) < value(RESIDENT); }

// What the job is to do about the image that it is about to decode.
EXPORT int gofetch_samples_wanted(void) {
    int64_t looking = value(LOOKING);
    if (looking == LOOK_NEVER) return 0;
    if (value(CREDIT) > 0 && (looking == LOOK_EAGER || value(REPEATING))) return MEASURES | LOOKS | STORES;
    return looking == LOOK_NOT ? MEASURES : MEASURES | LOOKS;
}

EXPORT void gofetch_set_counter(uint8_t counter, int64_t to) { STORE(board->counters[counter], to); }

// A sample's uses are counted in its modification time, which all workers see and no checksum covers.
static void set_uses(int fd, int64_t uses) { SYS(utimensat, fd, NULL, ((struct timespec[]){{0, UTIME_OMIT}, {uses, 0}}), 0); }

// Whether there is a sample that is good for another use.
EXPORT bool gofetch_sample_usable(const uint8_t *key, int64_t most_uses) {
    char path[PATH_ROOM];
    struct stat info;
    sample_path(path, key_at(key));
    return SYS(newfstatat, AT_FDCWD, path, &info, 0) == 0 && (!info.st_mtim.tv_sec || info.st_mtim.tv_sec < most_uses);
}

static bool read_whole(int fd, uint8_t *out, int64_t size, struct key key) {
    int64_t began = clock_now(), done = 0;
    for (long got = 1; done < size && (got > 0 || got == -EINTR); done += got > 0 ? got : 0) got = SYS(read, fd, out + done, size - done);
    if (!stays_in_memory(key)) {
        ADD(board->counters[COLD_BYTES], done), ADD(board->counters[COLD_TIME], clock_now() - began);
        SYS(fadvise64, fd, 0, 0, POSIX_FADV_DONTNEED);
    }
    if (done < size || size < HEADER) return false;
    uint32_t sums[4];
    checksum(out, size, sums);
    return !memcmp(sums, out, SUMS) && !memcmp(out + KEY_AT, &key, sizeof key);
}

// glibc gives the top of its heap back whenever it exceeds twice the largest block yet freed, so a job that makes
// batches of images faults the same pages in for each. Freeing one large block ends that, unless the user has set a limit.
static void keep_heap(void) {
    static bool done;
    if (LOAD(done)) return;
    STORE(done, true);
    void *volatile block = malloc(KEPT_HEAP / 2);
    free(block);
}

// Reads an entry into the end of the room. Returns its size, which is past the room if it has not been read; or 0 if
// there is none that is whole.
// With most_uses, a sample that counts its uses is counted, and is not returned once they are spent.
EXPORT int64_t gofetch_sample_read(const uint8_t *name, uint8_t *out, int64_t room, int64_t most_uses) {
    char path[PATH_ROOM];
    struct key key = key_at(name);
    sample_path(path, key);
    int fd = *board->copies ? SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK) : -1;
    if (fd < 0) return 0;
    struct stat info;
    int64_t size = 0;
    if (SYS(fstat, fd, &info) == 0 && info.st_uid == geteuid()) {
        int64_t uses = most_uses ? info.st_mtim.tv_sec : 0;
        if (uses && uses >= most_uses) {
            size = 0;
        } else if (info.st_size > room && info.st_size <= ENTRY_LIMIT) {
            size = info.st_size;
        } else if (info.st_size <= room && read_whole(fd, out + room - info.st_size, info.st_size, key)) {
            size = info.st_size;
            if (uses) set_uses(fd, uses + 1);
            report("r", key);
            keep_heap();
        } else {
            report("x", key);
        }
    }
    SYS(close, fd);
    return size;
}

static long write_draft(const char *path, const uint8_t *entry, int64_t size, int64_t uses) {
    long fd = SYS(openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, COPY_MODE & ~S_IFMT), wrote = 0;
    if (fd < 0) return fd;
    for (int64_t done = 0; done < size && (wrote >= 0 || wrote == -EINTR); done += wrote > 0 ? wrote : 0)
        wrote = SYS(write, fd, entry + done, size - done);
    set_uses(fd, uses);
    if (!stays_in_memory(key_at(entry + KEY_AT))) SYS(fadvise64, fd, 0, 0, POSIX_FADV_DONTNEED);
    SYS(close, fd);
    if (wrote < 0) SYS(unlinkat, AT_FDCWD, path, 0);
    return wrote < 0 ? wrote : 0;
}

// Fills in an entry's sums and, if the credit allows, writes it for the engine to publish. With 0 uses, none are counted.
EXPORT bool gofetch_sample_write(uint8_t *entry, int64_t size, bool prepared, int64_t uses) {
    if (size < HEADER || size > ENTRY_LIMIT || engine_silence(clock_now()) > HEARTBEAT_LIMIT) return false;
    uint64_t *credit = &board->counters[CREDIT + prepared], left = LOAD(*credit);
    int64_t charge = (size + 4095) / 4096 * 4096 + 256;
    do {
        if ((int64_t)left < charge) return false;
    } while (!__atomic_compare_exchange_n(credit, &left, left - charge, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
    keep_heap();
    uint32_t sums[4];
    checksum(entry, size, sums);
    memcpy(entry, sums, SUMS);
    char path[PATH_ROOM];
    struct key key = key_at(entry + KEY_AT);
    snprintf(path, sizeof path, "%.1023s/drafts-%02x/%016llx%016llx", board->copies, (unsigned)value(DRAFTS),
             (unsigned long long)key.low, (unsigned long long)key.high);
    long failure = write_draft(path, entry, size, uses);
    if (!failure && ring_post(DECODED, key.low, key.high, prepared ? "p" : "d", 1)) return true;
    if (!failure) SYS(unlinkat, AT_FDCWD, path, 0);
    if (failure && failure != -EEXIST) ring_post(DECODED, 0, -failure, "f", 1);
    ADD(*credit, charge);
    return false;
}
