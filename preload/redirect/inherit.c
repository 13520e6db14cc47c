// Descriptors that a program has from its start. Those that can write count as the job's changes.
// For those on copies, the program before it has left on the board what they stand for.
// A record with no serial number says instead where the job has renamed a file to.
#include "redirect.h"

#include <dirent.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/sysmacros.h>

static void each_descriptor(void (*visit)(int fd)) {
    _Alignas(struct dirent64) char entries[2048];
    long listing = SYS(openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (listing < 0) return;
    for (long got; (got = SYS(getdents64, listing, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < got; at += ((struct dirent64 *)(entries + at))->d_reclen) {
            const char *name = entries + at + offsetof(struct dirent64, d_name);
            if (*name != '.') visit(atoi(name));
        }
    }
    SYS(close, listing);
}

// On NFS a plain fstat would first write out the file's dirty pages, which may be the job's whole log.
static bool stat_quietly(int fd, struct stat *status) {
    struct extended_stat found;
    if (SYS(statx, fd, "", AT_EMPTY_PATH | DONT_SYNC, BASIC_FIELDS, &found) < 0) return SYS(fstat, fd, status) == 0;
    *status = (struct stat){
        .st_dev = makedev(found.device_major, found.device_minor), .st_ino = found.inode, .st_mode = found.mode,
        .st_uid = found.user, .st_size = found.size, .st_mtim = {found.modified.seconds, found.modified.nanoseconds},
    };
    return true;
}

// Processes write records with no lock, and this tells a whole one from a mixture.
static uint64_t checksum(const struct inherited_copy *record) {
    size_t start = offsetof(struct inherited_copy, source), end = offsetof(struct inherited_copy, path) + record->path_length;
    return key_of((const char *)record + start, end - start).low;
}

// Leaves a record for the next program, if the descriptor leads to a copy. It is safe in the child of a vfork.
void inherit_offer(int fd) {
    struct stat status;
    if (!LOAD(open_counts.on_copy) || scouting || !stat_quietly(fd, &status) || status.st_mode != COPY_MODE) return;
    const struct open_file *file = copy_with_status(&status);
    if (!file) return;
    struct inherited_copy record = {.source = file->source, .unfollowed = file->unfollowed, .path_length = file->path_length};
    memcpy(record.path, file->path, record.path_length);
    record.checksum = checksum(&record);
    board->inherited_copies[record.source.serial % INHERITED_COPIES] = record;
}

// Call after renaming the file that had this status: other processes may have it open on a copy.
void inherit_offer_name(const struct stat *status, int folder, const char *path) {
    struct name name;
    if (!S_ISREG(status->st_mode) || !LOAD(board->published) || !path_normalize(&name, folder, path)) return;
    struct inherited_copy record = {.source = {.device = status->st_dev, .inode = status->st_ino}, .path_length = name.length};
    memcpy(record.path, name.text, name.length);
    record.checksum = checksum(&record);
    board->inherited_copies[status->st_ino % INHERITED_COPIES] = record;
}

// Gives the path, without its key, to which the job last renamed a copy's source.
bool inherit_name(const struct slot *source, struct name *name) {
    struct inherited_copy record = board->inherited_copies[source->inode % INHERITED_COPIES];
    if (record.source.serial || record.source.device != source->device || record.source.inode != source->inode) return false;
    if (record.path_length > NAME_LIMIT || record.checksum != checksum(&record)) return false;
    memcpy(name->text, record.path, record.path_length);
    name->text[name->length = record.path_length] = 0;
    return true;
}

static void offer_if_inheritable(int fd) {
    if (SYS(fcntl, fd, F_GETFD) == 0) inherit_offer(fd);
}

// Call before starting a program.
void inherit_offer_all(void) {
    if (LOAD(open_counts.on_copy) && !scouting) each_descriptor(offer_if_inheritable);
}

static void inherit_copy(int fd, const struct stat *status) {
    uint64_t serial = copy_serial(fd);
    struct inherited_copy record = board->inherited_copies[serial % INHERITED_COPIES];
    if (!serial || record.source.serial != serial || record.source.size != status->st_size) return;
    if (record.path_length > NAME_LIMIT || record.checksum != checksum(&record)) return;
    struct open_file *file = copy_remember(fd, status, record.path, record.path_length, &record.source);
    if (file) file->unfollowed = record.unfollowed, file->grace_end = 0, file->streamed = fd == STDIN_FILENO;
}

static void inherit(int fd) {
    struct stat status;
    if (!stat_quietly(fd, &status)) return;
    if (status.st_mode == COPY_MODE) inherit_copy(fd, &status);
    changes_record_writable(fd, &status);
}

// Call once, when this process has got the board.
void inherit_all(bool mappings_too) {
    each_descriptor(inherit);
    if (mappings_too) changes_record_mappings();
    if (LOAD(open_counts.on_copy)) changes_review();
}
