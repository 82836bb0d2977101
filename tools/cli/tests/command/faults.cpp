// Preloaded into `cer`, it counts the calls that change a folder or flush a file, and spoils the one numbered FAULT_AT.
// FAULT is `kill` for SIGKILL just before it, or `full` for ENOSPC. With FAULT_NAMED, no file can be made without a name.
#include <dlfcn.h>
#include <sys/syscall.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <linux/fcntl.h>

namespace {

bool spoiled() {
    static std::atomic<int> calls{0};
    if (++calls != atoi(getenv("FAULT_AT"))) return false;
    fputs("spoiled\n", stderr);
    if (strcmp(getenv("FAULT"), "kill") == 0) raise(SIGKILL);
    errno = ENOSPC;
    return true;
}

template <class Result, class... Arguments> Result real(const char* name, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// Each takes its function's symbol, but not its name, which the system's headers may declare in other words.
#define REPLACE(result, name, ...) result own_##name(__VA_ARGS__) asm(#name); result own_##name(__VA_ARGS__)

REPLACE(int, fsync, int file) { return spoiled() ? -1 : real<int>("fsync", file); }
REPLACE(int, mkdir, const char* path, unsigned mode) { return spoiled() ? -1 : real<int>("mkdir", path, mode); }
REPLACE(int, rename, const char* from, const char* to) { return spoiled() ? -1 : real<int>("rename", from, to); }

REPLACE(int, linkat, int here, const char* from, int there, const char* to, int flags) {
    return spoiled() ? -1 : real<int>("linkat", here, from, there, to, flags);
}

// A full disk does not stop a removal.
REPLACE(int, unlink, const char* path) { return spoiled(), real<int>("unlink", path); }

REPLACE(long, syscall, long number, long a, long b, long c, long d, long e, long f) {
    return number == SYS_renameat2 && spoiled() ? -1 : real<long>("syscall", number, a, b, c, d, e, f);
}

REPLACE(int, open64, const char* path, int flags, unsigned mode) {
    if (!getenv("FAULT_NAMED") || (flags & O_TMPFILE) != O_TMPFILE) return real<int>("open64", path, flags, mode);
    errno = EOPNOTSUPP;
    return -1;
}
