// Serves reads of a large file from extents. The descriptor stays on the source, so a read that finds none is always right.
#include "redirect.h"

#include <sys/sysmacros.h>

#define LEAST_ANNOUNCED (1LL << CHUNK_LEVEL)
#define SAMPLE_TIME (SECOND / 2)  // a dataset that keeps a file open for longer does not open it for each sample
#define REPORT_PAUSE (SECOND / 50)
#define LONGEST_READ 0x7ffff000  // the kernel's

// Describes a descriptor's file, or with a path that file. The access time is left out, which a read makes stale.
static bool describe(int fd, const char *path, int sync, struct slot *out) {
    enum { WANTED = 0x3c3 };  // type, mode, the two times, inode and size
    struct extended_stat found;
    struct stat status;
    int flags = *path ? 0 : AT_EMPTY_PATH;
    long failed = SYS(statx, fd, path, flags | sync, WANTED, &found);
    if (!failed) {
        out->device = makedev(found.device_major, found.device_minor), out->inode = found.inode;
        out->size = found.size, out->mode = found.mode;
        out->modified = found.modified.seconds * SECOND + found.modified.nanoseconds;
        out->changed = found.changed.seconds * SECOND + found.changed.nanoseconds;
    } else if ((failed == -ENOSYS || failed == -EPERM) && !(failed = SYS(newfstatat, fd, path, &status, flags))) {
        out->device = status.st_dev, out->inode = status.st_ino, out->size = status.st_size, out->mode = status.st_mode;
        out->modified = status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec;
        out->changed = status.st_ctim.tv_sec * SECOND + status.st_ctim.tv_nsec;
    }
    return !failed;
}

static bool give_up(struct open_file *file) { return STORE(file->serving.state, UNSERVABLE), false; }

// Tells the engine of the file, unless it is one sample's, which is the plan's business. Returns whether it did.
static bool announce(struct open_file *file, int fd, int flags) {
    struct serving *serving = &file->serving;
    if (file->source.size < LEAST_ANNOUNCED || (serving->in_sample && clock_now() - serving->opened < SAMPLE_TIME)) return false;
    flags |= (fd < 0 ? 0 : fd) | (serving->in_sample ? FOR_SAMPLES : 0);
    return serving->announced = ring_has_room() && ring_post(HOLDING, serving->version, flags, file->path, file->path_length);
}

// Call before each use of a descriptor that may be served. Returns whether it still may.
bool serving_begin(struct open_file *file, int fd, int holding_flags) {
    struct serving *serving = &file->serving;
    if (LOAD(serving->state) == UNSEEN) {
        if (!files_are_own()) return false;
        if (!file->usage.counting || !describe(fd, "", DONT_SYNC, &file->source)) return give_up(file);
        if (!S_ISREG(file->source.mode) || file->source.size <= SMALL_FILE_LIMIT) return give_up(file);
        serving->version = extent_version(&file->source), serving->changes = LOAD(board->changes) - 1;
        file->checked = 0;
        STORE(serving->state, SERVABLE);
    } else if (!(holding_flags & IMMOVABLE)) {
        return LOAD(serving->state) == SERVABLE;
    }
    // What an earlier run left in the cache is listed before the first byte is read.
    struct extent entry;
    bool listed = serving_entry(file, &entry);
    if (LOAD(serving->state) == SERVABLE && announce(file, fd, holding_flags) && !listed && !LOAD(board->no_copies))
        TIMED(WAITS_FOR_ENGINE, (extent_await_file(serving->version), 0));
    return LOAD(serving->state) == SERVABLE;
}

// Gives the file's own entry, unless it has none yet or is never to be served.
bool serving_entry(struct open_file *file, struct extent *entry) {
    struct serving *serving = &file->serving;
    uint32_t changes = LOAD(board->changes);
    if (LOAD(serving->state) != SERVABLE) return false;
    if (changes != serving->changes && modified_has(file->path, &file->source)) return give_up(file);
    serving->changes = changes;
    return extent_of_file(serving->version, entry) && (!(entry->flags & NEVER) || give_up(file));
}

// Whether the file is still the version that its extents hold. A descriptor is looked at each time, since it may have
// been closed unseen. With none, the path is looked at once the trust has run out.
bool serving_check(struct open_file *file, int fd, const struct extent *entry) {
    // By version, when this process last asked the server. It is shared by the opens of a dataset that opens a file for each sample.
    static struct { uint64_t version; int64_t at; } asks[1024];
    __auto_type ask = &asks[(entry->version >> 1) % COUNT_OF(asks)];
    int64_t now = clock_now();
    uint32_t unfollowed = LOAD(board->unfollowed);
    bool trusted = file->checked && file->unfollowed == unfollowed && now - file->checked < entry->length;
    if (fd >= 0 && now - file->checked >= SECOND) trusted = false;
    if (trusted && fd < 0) return true;
    bool asking = entry->flags & ASK_SERVER && !file->serving.asked && (ask->version != entry->version || now - ask->at >= entry->length);
    struct slot current, *known = &file->source;
    int sync = asking ? FORCE_SYNC : trusted ? DONT_SYNC : 0;
    bool found = fd < 0 ? describe(AT_FDCWD, file->path, sync, &current) : describe(fd, "", sync, &current);
    if (!found || current.device != known->device || current.inode != known->inode || current.size != known->size ||
        current.modified != known->modified || current.changed != known->changed)
        return give_up(file);
    if (asking) ask->version = entry->version, ask->at = now;
    if (!trusted) file->checked = now, file->unfollowed = unfollowed;
    return file->serving.asked = true;
}

// Tells the engine how much more of the file has been used, which pays for its copying.
void serving_report(struct open_file *file, int fd, bool at_end) {
    struct serving *serving = &file->serving;
    int64_t now = clock_now(), bytes = file->usage.bytes, runs = file->usage.runs;
    if (LOAD(serving->state) != SERVABLE || (!at_end && now - serving->reported < REPORT_PAUSE)) return;
    serving->reported = now;
    if (!serving->announced && (at_end || !announce(file, fd, 0))) return;
    if (bytes > serving->reported_bytes && ring_has_room())
        ring_post(USING, bytes - serving->reported_bytes, runs - serving->reported_runs, file->path, file->path_length);
    bool in_order = bytes > serving->reported_bytes && runs == serving->reported_runs;
    if (in_order && fd >= 0 && file->usage.run_end != file->usage.position && ring_has_room())
        ring_post(REACHED, file->usage.run_end, fd, file->path, file->path_length);
    serving->reported_bytes = bytes, serving->reported_runs = runs;
}

// Counts a read that went to the source.
void serving_missed(struct open_file *file, int fd, ssize_t got) {
    struct extent entry;
    if (LOAD(file->serving.state) != SERVABLE) return;
    if (got > 0 && serving_entry(file, &entry)) ADD(board->counters[UNSERVED_READS], 1), ADD(board->counters[UNSERVED_BYTES], got);
    serving_report(file, fd, false);
}

// Reads from extents for as long as they last. A copy is opened for each read, since the job keeps no descriptor for GoFetch.
static int64_t read_extents(const struct extent *entry, char *to, int64_t length, int64_t offset) {
    int64_t done = 0;
    for (struct extent found; done < length && extent_at(entry, offset + done, 1, &found);) {
        int64_t skipped = offset + done - found.offset, wanted = found.length - skipped < length - done ? found.length - skipped : length - done;
        if (entry->flags & FITS_MEMORY && view_read(&found, to + done, wanted, skipped)) {
            done += wanted;
            continue;
        }
        int copy = copy_open_serial(found.serial, O_RDONLY | O_CLOEXEC);
        if (copy < 0) break;
        long got = SYS(pread64, copy, to + done, wanted, skipped);
        SYS(close, copy);
        if (got != wanted) break;
        done += got;
    }
    return done;
}

// Fills the parts up to a length, from the source where extents fail. Returns the bytes read, or minus the error number.
static int64_t read_parts(struct open_file *file, const struct extent *entry, int fd, const struct iovec *part, int64_t length, int64_t offset) {
    int64_t done = 0, served = 0, rest = 0;
    for (; done < length; part++) {
        int64_t wanted = part->iov_len < (uint64_t)(length - done) ? (int64_t)part->iov_len : length - done;
        int64_t got = read_extents(entry, part->iov_base, wanted, offset + done);
        rest = got < wanted ? SYS(pread64, fd, (char *)part->iov_base + got, wanted - got, offset + done + got) : 0;
        served += got, done += got + (rest > 0 ? rest : 0);
        if (got + rest < wanted) break;
    }
    ADD(board->counters[served ? SERVED_READS : UNSERVED_READS], 1);
    ADD(board->counters[SERVED_BYTES], served), file->usage.unreported.served += served;
    if (done > served) ADD(board->counters[UNSERVED_BYTES], done - served);
    return done ? done : rest;
}

// Returns whether it has made the read, whose result is then libc's.
bool serving_read(struct open_file *file, int fd, const struct iovec *parts, int count, int64_t offset, ssize_t *got) {
    struct extent entry, first;
    if (count <= 0 || count > IOV_MAX || !parts || !serving_begin(file, fd, 0) || !serving_entry(file, &entry) || !entry.offset) return false;
    int64_t start = offset == OWN_OFFSET ? SYS(lseek, fd, 0, SEEK_CUR) : offset, length = iovec_length(parts, count);
    if (start < 0 || length <= 0 || !extent_at(&entry, start, 1, &first) || !serving_check(file, fd, &entry)) return false;
    if (length > LONGEST_READ) length = LONGEST_READ;
    if (length > file->source.size - start) length = file->source.size - start;
    // One seek claims the bytes, so that those who share the offset get different ones, as from the kernel.
    if (offset == OWN_OFFSET && (start = SYS(lseek, fd, length, SEEK_CUR) - length) < 0) return false;
    int64_t done = read_parts(file, &entry, fd, parts, length, start);
    if (offset == OWN_OFFSET && done < length) SYS(lseek, fd, (done > 0 ? done : 0) - length, SEEK_CUR);
    if (done < 0) errno = -done;
    *got = done < 0 ? -1 : done;
    serving_report(file, fd, false);
    return true;
}

// Passes the job's advice that it will need a range on to the extents that hold it.
// Returns how many of its first bytes they hold, or INT64_MAX for all.
int64_t serving_will_need(struct open_file *file, int fd, int64_t offset, int64_t length) {
    struct extent entry, found;
    int64_t at = offset;
    if (offset < 0 || length < 0 || !may_be_served(file) || !serving_begin(file, fd, 0) || !serving_entry(file, &entry)) return 0;
    int64_t end = length && length < file->source.size - offset ? offset + length : file->source.size;
    for (int copy; at < end && extent_at(&entry, at, 1, &found) && (copy = copy_open_serial(found.serial, O_RDONLY | O_CLOEXEC)) >= 0;) {
        SYS(fadvise64, copy, at - found.offset, end - at, POSIX_FADV_WILLNEED);
        SYS(close, copy);
        at = found.offset + found.length;
    }
    return at >= end && at > offset ? INT64_MAX : at - offset;
}

// LMDB takes its locks in a file beside the data. A database that has no permission to be written needs none.
static void leave_database_of(int lock) {
    char path[PATH_MAX];
    long length = SYS(readlinkat, AT_FDCWD, fd_path(lock).text, path, sizeof path - 1);
    path[length > 0 ? length : 0] = 0;
    if (length >= 9 && !strcmp(path + length - 9, "/lock.mdb")) {
        memcpy(path + length - 8, "data", 4);
    } else if (length >= 5 && !strcmp(path + length - 5, "-lock")) {
        path[length - 5] = 0;
    } else {
        return;
    }
    struct stat status;
    if (SYS(newfstatat, AT_FDCWD, path, &status, 0) == 0 && S_ISREG(status.st_mode) && status.st_mode & 0222) changes_record(AT_FDCWD, path, &status);
}

// Call before a lock that shows that someone may write. The file then counts as changed by the job.
void serving_lock(int fd) {
    KEEP_ERRNO;
    if (!board || scouting) return;
    struct open_file *file = file_at(fd);
    if (may_be_served(file) && file->usage.counting) changes_record_descriptor(fd, file->path), give_up(file);
    if (!file) leave_database_of(fd);
}
