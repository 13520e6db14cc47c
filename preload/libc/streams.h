// What the wrappers for streams share.
#pragma once

#include "wrap.h"

#include <stdio.h>

// glibc's flags in a FILE.
#define END_SEEN 0x10
#define IN_BACKUP 0x100
#define IS_FILE 0x2000

// libc/served_streams.c
void stream_fill(struct open_file *file, FILE *stream);
size_t stream_read(struct open_file *file, FILE *stream, char *to, size_t length, size_t (*plain)(void *, size_t, size_t, FILE *));
bool stream_seek(struct open_file *file, FILE *stream, int64_t offset, int whence);
