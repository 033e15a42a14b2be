#define _DEFAULT_SOURCE // sysconf

#include "runtime/free_memory.h"

#ifdef __linux__
#include "runtime/integers.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LINE_BYTES = 1024 };

/// Returns the number after `key` on the first line that starts with `key`. Returns `otherwise` if
/// the file or the line is missing, or if the line has a word such as "max" or "unlimited" instead.
static int64_t read_number(const char *folder, const char *name, const char *key,
                           int64_t otherwise) {
    char text[2 * LINE_BYTES];
    (void)snprintf(text, sizeof text, "%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    if (!file) {
        return otherwise;
    }
    bool found = false;
    while (!found && fgets(text, sizeof text, file)) {
        found = strncmp(text, key, strlen(key)) == 0;
    }
    (void)fclose(file);
    char *end = text + strlen(key);
    const int64_t number = found ? strtoll(end, &end, 10) : 0;
    return end == text + strlen(key) ? otherwise : number;
}

/// The bytes left under the limits of a cgroup and its ancestors, such as a container's cgroup. The
/// page cache doesn't count as used, because the kernel can reclaim it.
static int64_t left_in_group(const char *mount, const char *group, const char *limit_file,
                             const char *usage_key) {
    char folder[LINE_BYTES + 32];
    (void)snprintf(folder, sizeof folder, "%s%s/", mount, group);
    int64_t left = INT64_MAX;
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        left = v4d_min(left, read_number(folder, limit_file, "", INT64_MAX) -
                                 read_number(folder, "memory.stat", usage_key, 0));
    }
    return left;
}

static int64_t left_in_groups(void) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) {
        return INT64_MAX;
    }
    int64_t left = INT64_MAX;
    for (char line[LINE_BYTES]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = '\0';
        const char *version_1 = strstr(line, ":memory:");
        if (version_1) {
            left =
                v4d_min(left, left_in_group("/sys/fs/cgroup/memory", strchr(version_1 + 1, ':') + 1,
                                            "memory.limit_in_bytes", "total_rss "));
        } else if (strncmp(line, "0::", 3) == 0) {
            left = v4d_min(left, left_in_group("/sys/fs/cgroup", line + 3, "memory.max", "anon "));
        }
    }
    (void)fclose(file);
    return left;
}

/// The bytes left under one of the limits that `ulimit` sets.
static int64_t left_in_process(const char *limit_key, const char *usage_key) {
    return read_number("/proc/self", "limits", limit_key, INT64_MAX) -
           1024 * read_number("/proc/self", "status", usage_key, 0);
}

int64_t v4d_free_memory(void) {
    const int64_t available = read_number("/proc", "meminfo", "MemAvailable:", -1);
    const int64_t swap = read_number("/proc", "meminfo", "SwapFree:", 0);
    const int64_t in_machine = available < 0 ? INT64_MAX : 1024 * (available + swap);
    const int64_t in_process = v4d_min(left_in_process("Max address space", "VmSize:"),
                                       left_in_process("Max data size", "VmData:"));
    return v4d_max(v4d_min(v4d_min(in_machine, left_in_groups()), in_process), 0);
}

#elif defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

int64_t v4d_free_memory(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? (int64_t)status.ullAvailPageFile : INT64_MAX;
}

#elif defined(__wasm__)

/// A module has 32-bit addresses. Much of what it has taken may be free again, so that counts too.
int64_t v4d_free_memory(void) {
    return INT64_C(1) << 32;
}

#else
#include <unistd.h>

/// Other systems report only the total physical memory.
int64_t v4d_free_memory(void) {
#ifdef _SC_PHYS_PAGES
    const int64_t pages = sysconf(_SC_PHYS_PAGES);
    if (pages > 0) {
        return pages * sysconf(_SC_PAGESIZE);
    }
#endif
    return INT64_MAX;
}
#endif
