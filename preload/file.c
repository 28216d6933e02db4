#include "file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

bool get_status(const char *path, struct stat *status)
{
	return syscall(SYS_newfstatat, AT_FDCWD, path, status, 0) == 0;
}

bool may_access(const char *path, int mode)
{
	return syscall(SYS_faccessat, AT_FDCWD, path, mode) == 0;
}

int open_regular(const char *path, struct stat *status)
{
	if (!get_status(path, status) || !S_ISREG(status->st_mode))
		return -1;
	return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

void close_file(int fd)
{
	syscall(SYS_close, fd);
}

ssize_t read_at(int fd, void *buffer, size_t size, uint64_t offset)
{
	return syscall(SYS_pread64, fd, buffer, size, offset);
}

bool read_exactly(int fd, void *buffer, size_t size, uint64_t offset)
{
	return read_at(fd, buffer, size, offset) == (ssize_t)size;
}

bool read_text(const char *path, char *text, size_t size)
{
	struct stat status;
	int fd = open_regular(path, &status);
	if (fd < 0)
		return false;
	ssize_t length = read_at(fd, text, size - 1, 0);
	close_file(fd);
	if (length <= 0)
		return false;
	text[length] = '\0';
	return true;
}

void numbered_path(char *path, const char *prefix, unsigned number, const char *suffix)
{
	unsigned place = 1;
	while (number / place >= 10)
		place *= 10;
	char *end = stpcpy(path, prefix);
	for (; place > 0; place /= 10)
		*end++ = (char)('0' + number / place % 10);
	stpcpy(end, suffix);
}
