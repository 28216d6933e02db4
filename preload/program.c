#include "program.h"

#include "elf_file.h"
#include "environment.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// The kernel follows this many scripts, each the interpreter of the one before.
#define MAX_SCRIPTS 4
// Every kernel reads this much of a #! line.
#define SCRIPT_LINE_SIZE 128
#define MAX_SYMLINKS 8
#define MAX_SYMBOL_NAMES (64 << 20)
#define MAX_VERSIONS 256
// The ELF hash of "GLIBC_2.17", which the library is linked against.
#define OLDEST_GLIBC_HASH 0x06969197

#define MAX_MARK 32
static const char sanitizer_marks[][MAX_MARK] = {
	"libasan.so", "libtsan.so", "liblsan.so", "libhwasan.so", "libclang_rt.",
	"__asan_init", "__tsan_init", "__msan_init", "__sanitizer_symbolize_code",
};

bool has_sanitizer_mark(const char *text, size_t length)
{
	for (size_t i = 0; i < sizeof sanitizer_marks / sizeof *sanitizer_marks; i++)
		if (memmem(text, length, sanitizer_marks[i], strlen(sanitizer_marks[i])))
			return true;
	return false;
}

// Looks through the names of a program's libraries and dynamic symbols.
__attribute__((noinline)) static bool is_free_of_sanitizers(const struct elf_file *program)
{
	uint64_t names = elf_dynamic_table(program, DT_STRTAB);
	uint64_t size = elf_dynamic_value(program, DT_STRSZ);
	if (!names || !size || size > MAX_SYMBOL_NAMES)
		return false;
	char piece[2048];
	for (uint64_t done = 0; done < size; done += sizeof piece - MAX_MARK) { // a mark may straddle two pieces
		size_t length = size - done < sizeof piece ? size - done : sizeof piece;
		if (!read_exactly(program->fd, piece, length, names + done) || has_sanitizer_mark(piece, length))
			return false;
	}
	return true;
}

static bool defines_oldest_glibc(const struct elf_file *libc)
{
	uint64_t offset = elf_dynamic_table(libc, DT_VERDEF);
	Elf64_Verdef version;
	for (int i = 0; offset && i < MAX_VERSIONS && read_exactly(libc->fd, &version, sizeof version, offset); i++) {
		if (version.vd_hash == OLDEST_GLIBC_HASH)
			return true;
		offset = version.vd_next ? offset + version.vd_next : 0;
	}
	return false;
}

// Makes path that of name, as seen from path's folder.
static bool move_to(char path[MAX_PATH], const char *name)
{
	const char *slash = strrchr(path, '/');
	size_t kept = slash && name[0] != '/' ? slash + 1 - path : 0;
	if (kept + strlen(name) >= MAX_PATH)
		return false;
	stpcpy(path + kept, name);
	return true;
}

static bool follow_symlinks(char path[MAX_PATH])
{
	for (int i = 0; i < MAX_SYMLINKS; i++) {
		char target[MAX_PATH + 1];
		ssize_t length = syscall(SYS_readlinkat, AT_FDCWD, path, target, MAX_PATH);
		if (length < 0)
			return may_access(path, F_OK);
		target[length] = '\0';
		if (!move_to(path, target))
			return false;
	}
	return false;
}

// Reports whether all that the library needs lies beside the real file of a program's loader. The loader's name would
// not tell: in a container it can be an older glibc's, or a stand-in for musl.
__attribute__((noinline)) static bool runs_on_glibc(const struct elf_file *program)
{
	Elf64_Phdr loader;
	char path[MAX_PATH] = "";
	if (!elf_find_segment(program, PT_INTERP, &loader) || loader.p_filesz >= sizeof path)
		return false;
	if (!read_exactly(program->fd, path, loader.p_filesz, loader.p_offset) || !follow_symlinks(path))
		return false;
	if (!move_to(path, "libdl.so.2") || !may_access(path, R_OK) || !move_to(path, "libc.so.6"))
		return false;
	struct stat status;
	int fd = open_regular(path, &status);
	if (fd < 0)
		return false;
	struct elf_file libc;
	bool is_new_enough = elf_read_header(&libc, fd) && defines_oldest_glibc(&libc);
	close_file(fd);
	return is_new_enough;
}

static bool elf_can_take_library(int fd, const struct stat *status)
{
	bool has_capabilities = syscall(SYS_fgetxattr, fd, "security.capability", NULL, 0) >= 0;
	if (has_capabilities || status->st_mode & (S_ISUID | S_ISGID))
		return false;
	struct elf_file program;
	return elf_read_header(&program, fd) && runs_on_glibc(&program) && is_free_of_sanitizers(&program);
}

// Cuts the interpreter out of a #! line. Returns NULL if the line may have been cut short in it.
static const char *interpreter_of(char line[SCRIPT_LINE_SIZE + 1])
{
	char *start = line + strlen("#!");
	start += strspn(start, " \t");
	char *end = start + strcspn(start, " \t\n");
	*end = '\0';
	return end < line + SCRIPT_LINE_SIZE ? start : NULL;
}

bool can_take_library(const char *program)
{
	char line[SCRIPT_LINE_SIZE + 1];
	for (int scripts = 0; program && scripts <= MAX_SCRIPTS; scripts++) {
		struct stat status;
		int fd = open_regular(program, &status);
		if (fd < 0)
			return false;
		memset(line, 0, sizeof line);
		bool is_script = read_at(fd, line, SCRIPT_LINE_SIZE, 0) > 0 && line[0] == '#' && line[1] == '!';
		bool can_take = !is_script && elf_can_take_library(fd, &status);
		close_file(fd);
		if (!is_script)
			return can_take;
		program = interpreter_of(line);
	}
	return false;
}

const char *find_program(const char *name, bool only_absolute, char buffer[MAX_PATH])
{
	if (strchr(name, '/'))
		return name;
	const char *folders = first_value(__environ, "PATH=");
	if (!folders)
		folders = "/bin:/usr/bin";
	for (;;) {
		size_t length = strcspn(folders, ":");
		if (length + 1 + strlen(name) >= MAX_PATH || (only_absolute && folders[0] != '/'))
			return NULL;
		char *end = mempcpy(buffer, folders, length);
		if (length > 0) // an empty one is the working directory
			*end++ = '/';
		stpcpy(end, name);
		struct stat status;
		if (get_status(buffer, &status) && S_ISREG(status.st_mode) && may_access(buffer, X_OK))
			return buffer;
		if (folders[length] == '\0')
			return NULL;
		folders += length + 1;
	}
}
