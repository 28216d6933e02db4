// An ELF file on disk, read piece by piece with no memory but a little stack. Its contents are untrusted.
#pragma once

#include <elf.h>
#include <stdbool.h>

struct elf_file {
	int fd;
	Elf64_Ehdr header;
};

// Reads the header. Returns false unless the file is for this machine. The descriptor stays the caller's.
bool elf_read_header(struct elf_file *file, int fd);

// Finds the first segment of a type.
bool elf_find_segment(const struct elf_file *file, Elf64_Word type, Elf64_Phdr *segment);

// Returns the value of an entry of the dynamic section, or 0.
uint64_t elf_dynamic_value(const struct elf_file *file, Elf64_Sxword tag);

// Returns the offset in the file of the table that such an entry points to, or 0.
uint64_t elf_dynamic_table(const struct elf_file *file, Elf64_Sxword tag);
