// Files, read by system calls alone. glibc's functions are cancellation points, and the job's libraries may wrap them.
// All of this is safe in a signal handler and after vfork. It changes errno.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

// The longest path that is put together on the stack. A program at a longer one goes without the library.
#define MAX_PATH 512

// Opens a regular file for reading, and leaves a device or a pipe unopened. Returns the descriptor, or -1.
int open_regular(const char *path, struct stat *status);
void close_file(int fd);

// Returns how many bytes it has read, or -1.
ssize_t read_at(int fd, void *buffer, size_t size, uint64_t offset);
bool read_exactly(int fd, void *buffer, size_t size, uint64_t offset);

// Reads the start of a file as a string. Returns false if that is empty.
bool read_text(const char *path, char *text, size_t size);

bool get_status(const char *path, struct stat *status);

// Is access(2). It judges by the real user, whose rights the next program will have.
bool may_access(const char *path, int mode);

// Writes prefix, a number and suffix to path, which must have room.
void numbered_path(char *path, const char *prefix, unsigned number, const char *suffix);
