// Serves streams from extents. libc reads by calls that no wrapper sees, so the stream's buffer is filled before libc finds it empty.
// That uses the fields of FILE that glibc's getc macro has made part of its interface.
#include "streams.h"

#define UNKNOWN_OFFSET (-1)  // as a stream's record of its descriptor's

// Whether the stream has an ordinary buffer of bytes: not before its first read, after ungetc, or with wide characters.
static bool is_plain(const FILE *stream) {
    return stream->_IO_buf_base && stream->_mode <= 0 && !(stream->_flags & IN_BACKUP) && !stream->_IO_save_base && !stream->_markers;
}

// Makes the buffer hold so many bytes from its start.
static void set_buffered(FILE *stream, size_t count) {
    stream->_IO_read_base = stream->_IO_read_ptr = stream->_IO_buf_base;
    stream->_IO_write_base = stream->_IO_write_ptr = stream->_IO_write_end = stream->_IO_buf_base;
    stream->_IO_read_end = stream->_IO_buf_base + count;
}

// Reads at the descriptor's offset, as libc would. Returns 0 if extents do not have the bytes.
static size_t take(struct open_file *file, FILE *stream, char *to, size_t length) {
    ssize_t got;
    if (!serving_read(file, stream->_fileno, &(struct iovec){to, length}, 1, OWN_OFFSET, &got) || got <= 0) return 0;
    if (stream->_offset != UNKNOWN_OFFSET) stream->_offset += got;
    return got;
}

// Call with the stream locked. Returns whether the buffer has more than before.
static bool top_up(struct open_file *file, FILE *stream) {
    if (!is_plain(stream) || stream->_flags & END_SEEN) return false;
    size_t kept = stream->_IO_read_end - stream->_IO_read_ptr, room = stream->_IO_buf_end - stream->_IO_buf_base - kept;
    if (!room) return false;
    if (kept) memmove(stream->_IO_buf_base, stream->_IO_read_ptr, kept);
    size_t got = take(file, stream, stream->_IO_buf_base + kept, room);
    set_buffered(stream, kept + got);
    stream->_mode = -1;  // a stream of bytes
    return got;
}

// Whether the engine has any extent of the file. If so, the stream gets the buffer that its first read would give it.
static bool prepare(struct open_file *file, FILE *stream) {
    struct extent entry;
    if (!serving_begin(file, stream->_fileno, 0) || !serving_entry(file, &entry) || !entry.offset) return false;
    if (!stream->_IO_buf_base) setvbuf(stream, NULL, _IOFBF, 0);
    return true;
}

void stream_fill(struct open_file *file, FILE *stream) {
    KEEP_ERRNO;
    flockfile(stream);
    if (!prepare(file, stream) || !top_up(file, stream)) serving_missed(file, stream->_fileno, 0);
    funlockfile(stream);
}

static size_t take_items(struct open_file *file, FILE *stream, char *to, size_t length) {
    KEEP_ERRNO;
    size_t done = 0;
    for (bool more = prepare(file, stream); more && done < length && is_plain(stream);) {
        size_t buffered = stream->_IO_read_end - stream->_IO_read_ptr, left = length - done, got = buffered < left ? buffered : left;
        if (got) {
            memcpy(to + done, stream->_IO_read_ptr, got);
            stream->_IO_read_ptr += got;
        } else if (left < (size_t)(stream->_IO_buf_end - stream->_IO_buf_base)) {
            more = top_up(file, stream);
        } else {
            set_buffered(stream, 0);
            more = !(stream->_flags & END_SEEN) && (got = take(file, stream, to + done, left));
        }
        done += got;
    }
    return done;
}

// As fread, of bytes. Plain is libc's.
size_t stream_read(struct open_file *file, FILE *stream, char *to, size_t length, size_t (*plain)(void *, size_t, size_t, FILE *)) {
    flockfile(stream);
    size_t done = take_items(file, stream, to, length);
    funlockfile(stream);  // a thread may be cancelled in libc's read
    if (done == length) return done;
    struct timing timing = account_begin(WAITS_FOR_SOURCE);
    size_t rest = plain(to + done, 1, length - done, stream);
    file->usage.unreported.took += account_end(&timing);
    serving_missed(file, stream->_fileno, rest);
    return done + rest;
}

// Returns whether it has made the seek. libc's own would read the block at the new place from the source.
bool stream_seek(struct open_file *file, FILE *stream, int64_t offset, int whence) {
    if (!may_be_served(file) || (whence != SEEK_SET && whence != SEEK_CUR)) return false;
    KEEP_ERRNO;
    flockfile(stream);
    int64_t here = prepare(file, stream) && is_plain(stream) ? ftello(stream) : -1, target = offset;
    bool done = here >= 0 && (whence == SEEK_SET || !__builtin_add_overflow(here, offset, &target)) && target >= 0;
    // The buffer's place in the file is known only while libc has a record of the offset, which another process may have moved.
    int64_t end = stream->_offset, start = end - (stream->_IO_read_end - stream->_IO_read_base);
    if (done && end != UNKNOWN_OFFSET && target >= start && target < end) {
        done = SYS(lseek, stream->_fileno, end, SEEK_SET) == end;
        if (done) stream->_IO_read_ptr = stream->_IO_read_base + (target - start);
    } else if (done && (done = SYS(lseek, stream->_fileno, target, SEEK_SET) == target)) {
        set_buffered(stream, 0);
        stream->_offset = target;
    }
    if (done) stream->_flags &= ~END_SEEN;
    funlockfile(stream);
    return done;
}
