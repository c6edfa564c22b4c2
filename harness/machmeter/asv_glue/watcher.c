// Preloaded into each program of a build, to log what it asks the C library for.
// It needs nothing of the kernel, whose tracing is missing in sandboxes. watcher.py defines SLOTS
// and PARENT. Some standard headers are left out, as they declare the wrapped names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <linux/fcntl.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

long syscall(long, ...);
int snprintf(char *, size_t, const char *, ...), fileno(void *);
enum { LONGEST = 4096 };
static char log_path[LONGEST];    // it lies beside this library
static int program;          // a fork keeps it
static unsigned long *seen;  // shared by all programs, since each compiler reads the same headers

static void note(char kind, const char *folder, const char *text) {
    char line[2 * LONGEST + 32];
    int size = snprintf(line, sizeof line, "%c%d %s%.4096s", kind, program, folder, text) + 1;
    unsigned long hash = kind;
    for (char *each = strchr(line, ' '); *each; each++) hash = (hash ^ *each) * 0x100000001b3;
    int who_matters = !strchr("rsw", kind) || strstr(line, "/.git/") || strcasestr(line, "readme");
    if (seen && !who_matters && seen[hash % SLOTS] == hash) return;
    int log = syscall(SYS_openat, AT_FDCWD, log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (syscall(SYS_write, log, line, size) != size) syscall(SYS_unlinkat, AT_FDCWD, log_path, 0);
    syscall(SYS_close, log);
    if (seen) seen[hash % SLOTS] = hash;
}

static long path_of(int file, char *path) {
    if (file == AT_FDCWD) return syscall(SYS_getcwd, path, LONGEST) - 1;
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return syscall(SYS_readlinkat, AT_FDCWD, link, path, LONGEST);
}

static void note_path(char kind, int at, const char *name, int opened) {
    if (!name || !*name || !program) return;
    char path[LONGEST + 2] = "";
    long size = *name == '/' ? 0 : path_of(at, path);
    if (size > 0) strcpy(path + size, "/");
    if (size >= 0) note(kind, path, name);
    // The name may lead through a link that is gone when the build ends.
    if (opened >= 0 && (size = path_of(opened, path)) > 0) path[size] = 0, note(kind, path, "");
}

// Loopback counts, as a proxy or a mirror may listen there.
static void note_connection(struct sockaddr *to) {
    if (to && (to->sa_family == AF_INET || to->sa_family == AF_INET6))
        note('n', "", basename((char *)getauxval(AT_EXECFN)));
}

static int note_library(struct dl_phdr_info *library, size_t size, void *unused) {
    if (*library->dlpi_name == '/') note('r', "", library->dlpi_name);
    return 0;
}

__attribute__((constructor)) static void start(int count, char **words) {
    int error = errno;
    Dl_info self;
    dladdr(start, &self);
    snprintf(log_path, LONGEST, "%s.seen", self.dli_fname);
    int file = syscall(SYS_openat, AT_FDCWD, log_path, O_RDWR);
    snprintf(log_path, LONGEST, "%s.log", self.dli_fname);
    void *table = mmap(0, SLOTS * sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    syscall(SYS_close, file);
    seen = table == MAP_FAILED ? 0 : table, program = syscall(SYS_getpid);
    char command[LONGEST] = "", *name = (char *)getauxval(AT_EXECFN);
    for (int at = 0, size = 0; at < count && size < LONGEST; at++)
        size += snprintf(command + size, LONGEST - size, " %s", at ? words[at] : basename(name));
    note(syscall(SYS_getppid) == PARENT ? 'C' : 'c', "", command + 1);
    note('-', "", basename(name));
    note_path('r', AT_FDCWD, name, -1);
    dl_iterate_phdr(note_library, 0);
    errno = error;
}

// Every argument here is an integer or a pointer, and so travels in a register.
#define WRAP(name, before, after)                                                             \
    long name##_(long, long, long, long, long, long) __asm__(#name);                          \
    long name##_(long a, long b, long c, long d, long e, long f) {                            \
        static long (*real)(long, long, long, long, long, long);                              \
        if (!real && !(real = dlsym(RTLD_NEXT, #name))) return errno = ENOSYS, -1;            \
        before;                                                                               \
        long result = real(a, b, c, d, e, f);                                                 \
        int error = errno;                                                                    \
        after;                                                                                \
        return errno = error, result;                                                         \
    }
#define BOTH(kind, name, ...) kind(name, __VA_ARGS__) kind(name##64, __VA_ARGS__)
#define PATH(name, kind, at, path) WRAP(name, , note_path(kind, at, (char *)path, -1))
#define OPEN(name, at, path, flags) \
    WRAP(name, , note_path(flags & (O_WRONLY | O_TRUNC) ? 'w' : 'r', at, (char *)path, result))
#define STREAM(name, path, mode)                                                   \
    WRAP(name, , note_path(*(char *)mode == 'r' ? 'r' : 'w', AT_FDCWD, (char *)path, \
                           result ? fileno((void *)result) : -1))
// A program that is launched (+), and neither fails nor starts with this library (-), is unwatched.
#define EXEC(name) WRAP(name, note('+', "", basename((char *)a)), note('-', "", basename((char *)a)))
#define SPAWN(name) WRAP(name, , if (!(int)result) note('+', "", basename((char *)b)))

BOTH(OPEN, open, AT_FDCWD, a, b) OPEN(__open_2, AT_FDCWD, a, b) OPEN(__open64_2, AT_FDCWD, a, b)
BOTH(OPEN, openat, a, b, c) OPEN(__openat_2, a, b, c) OPEN(__openat64_2, a, b, c)
BOTH(STREAM, fopen, a, b) BOTH(STREAM, freopen, a, b)
PATH(opendir, result ? 'l' : 's', AT_FDCWD, a)  // setuptools tries it on files too
BOTH(PATH, scandir, 'l', AT_FDCWD, a)
BOTH(PATH, stat, 's', AT_FDCWD, a) BOTH(PATH, __xstat, 's', AT_FDCWD, b)
BOTH(PATH, lstat, 's', AT_FDCWD, a) BOTH(PATH, __lxstat, 's', AT_FDCWD, b)
BOTH(PATH, fstatat, 's', a, b) BOTH(PATH, __fxstatat, 's', b, c) PATH(statx, 's', a, b)
PATH(access, 's', AT_FDCWD, a) PATH(eaccess, 's', AT_FDCWD, a) PATH(faccessat, 's', a, b)
PATH(readlink, 's', AT_FDCWD, a) PATH(rename, 'w', AT_FDCWD, b) PATH(renameat, 'w', c, d)
PATH(readlinkat, 's', a, b) PATH(symlink, 's', AT_FDCWD, a) PATH(symlinkat, 's', b, a)
PATH(canonicalize_file_name, 's', AT_FDCWD, a) PATH(__realpath_chk, 's', AT_FDCWD, a)
WRAP(chdir, note_path('s', AT_FDCWD, (char *)a, -1), )
WRAP(connect, note_connection((struct sockaddr *)b), )
EXEC(execve) EXEC(execv) EXEC(execvp) EXEC(execvpe) SPAWN(posix_spawn) SPAWN(posix_spawnp)

// Before glibc 2.36, dlsym would find an ancient realpath that cannot allocate.
long realpath(long name, long result) { return __realpath_chk_(name, result, LONGEST, 0, 0, 0); }
// AddressSanitizer otherwise refuses to start after another library.
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
