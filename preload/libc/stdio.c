// Wrappers for streams, whose reads and seeks are made inside libc, where no wrapper of descriptors sees them.
#include "streams.h"

static int descriptor_of(const FILE *stream) { return stream && stream->_flags & IS_FILE ? stream->_fileno : -1; }

static struct open_file *stream_file(const FILE *stream) { return LOAD(files_end) ? file_of(descriptor_of(stream)) : NULL; }

// The flags that a stdio mode amounts to. O_PATH stands for a read that is not plain.
static int flags_of(const char *mode, bool may_redirect) {
    if (!mode || *mode != 'r' || strchr(mode, '+')) return O_WRONLY | (mode && *mode == 'w' ? O_TRUNC : 0);
    if (!may_redirect || mode[strspn(mode, "rbte")]) return O_PATH;
    return strchr(mode, 'e') ? O_CLOEXEC : 0;
}

WRAP(FILE *, fdopen, int fd, const char *mode) {
    struct open_file *file = file_of(fd);
    if (file) {
        file->streamed = true;
        recheck_before_read(file, fd, 0, 0);
    }
    return NEXT(fdopen)(fd, mode);
}

#define OPEN_STREAM(may_redirect, pass_on)                                                     \
    {                                                                                          \
        struct opening opening;                                                                \
        bool reading = mode && *mode == 'r';                                                   \
        if (reading && listing_lacks(AT_FDCWD, path, true)) return errno = ENOENT, NULL;       \
        int fd = redirect_before_open(&opening, AT_FDCWD, path, flags_of(mode, may_redirect)); \
        FILE *opened = fd < 0 ? NULL : wrap_fdopen(fd, mode);                                  \
        if (opened) return opened;                                                             \
        if (fd >= 0) file_closing(fd), SYS(close, fd);                                         \
        int64_t began = board ? clock_now() : 0;                                               \
        opened = pass_on;                                                                      \
        if (!opened && reading) listing_after_look(AT_FDCWD, path, began, -1);                 \
        if (opened && reading) listing_found(AT_FDCWD, path);                                  \
        redirect_after_open(&opening, opened ? fileno(opened) : -1);                           \
        return opened;                                                                         \
    }

WRAP(FILE *, fopen, const char *path, const char *mode) OPEN_STREAM(true, NEXT(fopen)(path, mode))
WRAP(FILE *, fopen64, const char *path, const char *mode) OPEN_STREAM(true, NEXT(fopen64)(path, mode))

static int64_t position_of(FILE *stream) {
    int saved = errno;
    int64_t position = ftello(stream);
    errno = saved;
    return position;
}

// What a stream has read is the distance that it has come since its last seek.
static void count_reads(struct open_file *file, FILE *stream) {
    if (file && file->usage.counting) usage_reach(&file->usage, position_of(stream));
}

static void stream_closing(FILE *stream) {
    int fd = descriptor_of(stream);
    count_reads(file_of(fd), stream);
    trace_reads(fd, 0);
    file_closing(fd);
}

WRAP(int, fclose, FILE *stream) { return stream_closing(stream), NEXT(fclose)(stream); }

// With no path, libc opens the stream's own file again, which must not be a copy.
static void before_reopen(const char *path, const char *mode, FILE *stream) {
    if (!path) copies_leave_descriptor(descriptor_of(stream));
    if (!path && flags_of(mode, false) & O_WRONLY) changes_record_descriptor(descriptor_of(stream), NULL);
    stream_closing(stream);
}

#define REOPEN(name)                                                    \
    WRAP(FILE *, name, const char *path, const char *mode, FILE *old) { \
        before_reopen(path, mode, old);                                 \
        OPEN_STREAM(false, NEXT(name)(path, mode, old))                 \
    }

REOPEN(freopen)
REOPEN(freopen64)

static struct open_file *before_seek(FILE *stream, int whence) {
    struct open_file *file = stream_file(stream);
    count_reads(file, stream);
    if (file && whence == SEEK_END) recheck_before_stat(file);
    if (file) gate_enter();
    return file;
}

static void after_seek(struct open_file *file, FILE *stream, bool at_end) {
    if (!file) return;
    gate_leave();
    if (!file->usage.counting) return;
    file->usage.position = position_of(stream);
    if (at_end) usage_set_size(&file->usage, file->usage.position);
}

#define SEEK(name)                                                                                  \
    WRAP(int, name, FILE *stream, off_t offset, int whence) {                                       \
        struct open_file *file = before_seek(stream, whence);                                       \
        int failed = stream_seek(file, stream, offset, whence) ? 0 : NEXT(name)(stream, offset, whence); \
        after_seek(file, stream, !failed && whence == SEEK_END && !offset);                         \
        return failed;                                                                              \
    }

#define SET_POSITION(name)                                      \
    WRAP(int, name, FILE *stream, const void *position) {       \
        struct open_file *file = before_seek(stream, SEEK_SET); \
        int failed = NEXT(name)(stream, position);              \
        after_seek(file, stream, false);                        \
        return failed;                                          \
    }

SEEK(fseek)
SEEK(fseeko)
SEEK(fseeko64)
SET_POSITION(fsetpos)
SET_POSITION(fsetpos64)

WRAP(void, rewind, FILE *stream) {
    struct open_file *file = before_seek(stream, SEEK_SET);
    NEXT(rewind)(stream);
    after_seek(file, stream, false);
}

// A stream that has met the end reads on only after this or a seek, whichever function it reads with.
WRAP(void, clearerr, FILE *stream) {
    struct open_file *file = stream_file(stream);
    if (file && stream->_flags & END_SEEN) {
        file->ended = true;
        recheck_before_stat(file);
    }
    NEXT(clearerr)(stream);
}

// How many bytes a read of so many needs from the file.
static size_t lacking(const FILE *stream, size_t length) {
    size_t buffered = stream->_IO_read_end - stream->_IO_read_ptr;
    return length > buffered ? length - buffered : 0;
}

// Likewise for a line, whose length is not known. The stream is not locked, so each pointer is loaded once.
static size_t lacking_for_line(const FILE *stream, int delimiter) {
    const char *start = LOAD(stream->_IO_read_ptr), *end = LOAD(stream->_IO_read_end);
    return start && start < end && memchr(start, delimiter, end - start) ? 0 : BUFSIZ;
}

// Returns the stream's open_file, with the caller inside the gate, if the read may reach a copy.
static struct open_file *before_read(struct open_file *file, const FILE *stream, size_t length) {
    if (!length) return NULL;
    recheck_before_read(file, stream->_fileno, OWN_OFFSET, length);
    gate_enter();
    return file;
}

static void after_read(struct open_file *file, const FILE *stream, bool got_nothing) {
    if (!file) return changes_notice();
    gate_leave();
    if (got_nothing && stream->_flags & END_SEEN) file->ended = true;
}

#define READ(length, pass_on)                                                          \
    {                                                                                  \
        struct open_file *file = stream_file(stream);                                  \
        if (may_be_served(file) && length) stream_fill(file, stream);                  \
        file = file && LOAD(file->on_copy) ? before_read(file, stream, length) : NULL; \
        __auto_type result = pass_on;                                                  \
        after_read(file, stream, (intptr_t)result <= 0);                               \
        return result;                                                                 \
    }

// What extents cannot give is read by libc, in bytes, so that the two parts add up.
#define READ_ITEMS(room, name, pass_on)                                                                     \
    {                                                                                                       \
        struct open_file *served = stream_file(stream);                                                     \
        size_t length;                                                                                      \
        if (may_be_served(served) && !__builtin_mul_overflow(size, count, &length) && length <= room && lacking(stream, length)) \
            return stream_read(served, stream, to, length, NEXT(name)) / size;                              \
        READ(lacking(stream, size * count), pass_on)                                                        \
    }

#define ITEM_READERS(name, checked)                                                       \
    WRAP(size_t, name, void *to, size_t size, size_t count, FILE *stream)                 \
    READ_ITEMS(SSIZE_MAX, name, NEXT(name)(to, size, count, stream))                      \
    WRAP(size_t, checked, void *to, size_t room, size_t size, size_t count, FILE *stream) \
    READ_ITEMS(room, name, NEXT(checked)(to, room, size, count, stream))

#undef fread_unlocked
ITEM_READERS(fread, __fread_chk)
ITEM_READERS(fread_unlocked, __fread_unlocked_chk)

WRAP(char *, fgets, char *to, int size, FILE *stream) READ(lacking_for_line(stream, '\n'), NEXT(fgets)(to, size, stream))
WRAP(char *, __fgets_chk, char *to, size_t room, int size, FILE *stream)
READ(lacking_for_line(stream, '\n'), NEXT(__fgets_chk)(to, room, size, stream))
WRAP(ssize_t, __getdelim, char **to, size_t *size, int delimiter, FILE *stream)
READ(lacking_for_line(stream, delimiter), NEXT(__getdelim)(to, size, delimiter, stream))
WRAP(ssize_t, getdelim, char **to, size_t *size, int delimiter, FILE *stream)
READ(lacking_for_line(stream, delimiter), NEXT(getdelim)(to, size, delimiter, stream))
WRAP(ssize_t, getline, char **to, size_t *size, FILE *stream) READ(lacking_for_line(stream, '\n'), NEXT(getline)(to, size, stream))
