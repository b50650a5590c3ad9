/* What differs between operating systems. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "shell.h"

#ifdef _WIN32
#include <windows.h>
#define fsync _commit
#define realpath(path, buffer) _fullpath(buffer, path, 0)
#define rename(from, to) !MoveFileExA(from, to, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH)
#else
#define O_BINARY 0
#endif

/* `old` is the file that this one is to replace, if any. */
static bool write_all(int file, const char *name, const struct stat *old, const uint8_t *data, size_t size) {
    if (old && chmod(name, old->st_mode & 0777)) return false;
    while (size) {
        ssize_t written = write(file, data, size < 1 << 30 ? size : 1 << 30);
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) return false;
        data += written;
        size -= (size_t)written;
    }
    return !fsync(file);
}

static bool write_and_rename(char *temporary, const char *path, const struct stat *old, const uint8_t *data, size_t size) {
    int file = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_BINARY, old ? 0600 : 0666);
    if (file < 0) return false;
    bool written = write_all(file, temporary, old, data, size);
    if (close(file) || !written || rename(temporary, path)) {
        int reason = errno;
        remove(temporary);
        errno = reason;
        return false;
    }
    int folder = open(dirname(temporary), O_RDONLY); /* so that the new name survives a power cut, where that works */
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return true;
}

/* Replaces a file, or what it links to, in one step and with its permissions kept. On failure, errno says why. */
static bool replace_file(const char *path, const uint8_t *data, size_t size) {
    struct stat old;
    bool exists = !stat(path, &old);
    if (exists && !S_ISREG(old.st_mode)) {
        errno = S_ISDIR(old.st_mode) ? EISDIR : EINVAL;
        return false;
    }
    if (exists && access(path, W_OK)) return false; /* a rename would not ask */
    char *target = exists ? realpath(path, NULL) : strdup(path), *temporary = NULL;
    size_t room = target ? strlen(target) + 64 : 0;
    bool done = target && (temporary = malloc(room));
    if (done) {
        snprintf(temporary, room, "%s.%ld-%llx-%p.tmp", target, (long)getpid(), (long long)time(NULL), (void *)temporary);
        done = write_and_rename(temporary, target, exists ? &old : NULL, data, size);
    }
    free(temporary);
    free(target);
    return done;
}
