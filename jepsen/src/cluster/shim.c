// Preloaded into a node, to give that one process a disk and a wall clock that can fail. machine.rs drives it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { HEALTHY, FULL, HUNG, LAGGING };
static const volatile struct controls { int64_t disk, clock_offset_seconds; } unset, *controls = &unset;

static int (*next_clock_gettime)(clockid_t, struct timespec *);
static int (*next_timedwait)(pthread_cond_t *, pthread_mutex_t *, const struct timespec *);

__attribute__((constructor)) static void start(void) {
    next_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    next_timedwait = dlsym(RTLD_NEXT, "pthread_cond_timedwait");
    const char *path = getenv("JEPSEN_CONTROLS");
    int fd = path ? open(path, O_RDONLY) : -1;
    controls = mmap(NULL, sizeof *controls, PROT_READ, MAP_SHARED, fd, 0);
    if (controls == MAP_FAILED) abort();
    close(fd);
}

// Standard error is the node's log, which is not on the disk under test.
static int finds_disk_full(int fd) {
    struct stat file;
    if (controls->disk == HEALTHY || fd <= STDERR_FILENO || fstat(fd, &file) || !S_ISREG(file.st_mode)) return 0;
    while (controls->disk == HUNG) usleep(10000);
    return controls->disk == FULL;
}

// A disk that fills up takes a part of the last write.
ssize_t write(int fd, const void *data, size_t size) {
    static int filled;
    if (!finds_disk_full(fd)) return syscall(SYS_write, fd, data, size);
    if (size > 1 && !__atomic_exchange_n(&filled, 1, __ATOMIC_RELAXED)) return syscall(SYS_write, fd, data, size / 2);
    errno = ENOSPC;
    return -1;
}

// Notes on the file how much of it a power cut spares. A node writes each file from its start onwards, so a
// length says it all: that up to which it has written, if it is writing.
// The pause stands in for the real flush.
int fsync(int fd) {
    struct stat file;
    if (fstat(fd, &file)) return -1;
    off_t position = lseek(fd, 0, SEEK_CUR);
    do usleep(2000);
    while (controls->disk == HUNG || controls->disk == LAGGING);
    uint64_t length = position > 0 ? position : file.st_size;
    return S_ISREG(file.st_mode) ? fsetxattr(fd, "user.jepsen.synced", &length, sizeof length, 0) : 0;
}

int fdatasync(int fd) { return fsync(fd); }

int clock_gettime(clockid_t clock, struct timespec *time) {
    // The allocator reads the clock before any constructor has run.
    int failed = next_clock_gettime ? next_clock_gettime(clock, time) : syscall(SYS_clock_gettime, clock, time);
    if (!failed && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        time->tv_sec += controls->clock_offset_seconds;
    return failed;
}

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
    (void)zone;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    TIMESPEC_TO_TIMEVAL(time, &now);
    return 0;
}

// The kernel knows nothing of the offset. Only a deadline on the wall clock is this large.
int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline) {
    struct timespec real = *deadline;
    if (real.tv_sec > 1000000000) real.tv_sec -= controls->clock_offset_seconds;
    return next_timedwait(condition, mutex, &real);
}
