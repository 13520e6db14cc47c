// Reads this process's mappings without allocating.
#include "sys.h"

#include <stdlib.h>
#include <sys/sysmacros.h>

// A line is "START-END rwxs OFFSET MAJOR:MINOR INODE PATH".
static struct maps_entry parse(char *line) {
    struct maps_entry entry;
    entry.start = strtoull(line, &line, 16);
    entry.end = strtoull(line + 1, &line, 16);
    entry.protection = (line[1] == 'r' ? PROT_READ : 0) | (line[2] == 'w' ? PROT_WRITE : 0) | (line[3] == 'x' ? PROT_EXEC : 0);
    entry.shared = line[4] == 's';
    entry.offset = strtoull(line + 5, &line, 16);
    unsigned major = strtoul(line, &line, 16), minor = strtoul(line + 1, &line, 16);
    entry.device = makedev(major, minor);
    entry.inode = strtoull(line, &line, 10);
    entry.path = line + strspn(line, " ");
    return entry;
}

// Calls visit for each mapping. It stops early at a line that is longer than any path. Returns whether the list could be opened.
bool maps_each(void (*visit)(const struct maps_entry *entry, void *context), void *context) {
    char text[PATH_MAX + 256];
    long fd = SYS(openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC), kept = 0, got;
    if (fd < 0) return false;
    while ((got = SYS(read, fd, text + kept, sizeof text - kept)) > 0) {
        char *line = text, *end = text + kept + got;
        for (char *newline; (newline = memchr(line, '\n', end - line)); line = newline + 1) {
            *newline = 0;
            struct maps_entry entry = parse(line);
            visit(&entry, context);
        }
        memmove(text, line, kept = end - line);
    }
    SYS(close, fd);
    return true;
}
