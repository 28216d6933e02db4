#include "elf_file.h"

#include "file.h"
#include "abi.h"

#include <string.h>

#define MAX_DYNAMIC_ENTRIES 4096
#define ENTRIES_PER_READ 32

bool elf_read_header(struct elf_file *file, int fd)
{
	const Elf64_Ehdr *header = &file->header;
	file->fd = fd;
	return read_exactly(fd, &file->header, sizeof file->header, 0) && memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 &&
	       header->e_ident[EI_CLASS] == ELFCLASS64 && header->e_machine == OWN_MACHINE &&
	       header->e_phentsize == sizeof(Elf64_Phdr);
}

static bool read_segment(const struct elf_file *file, unsigned index, Elf64_Phdr *segment)
{
	return index < file->header.e_phnum &&
	       read_exactly(file->fd, segment, sizeof *segment, file->header.e_phoff + index * sizeof *segment);
}

bool elf_find_segment(const struct elf_file *file, Elf64_Word type, Elf64_Phdr *segment)
{
	for (unsigned i = 0; read_segment(file, i, segment); i++)
		if (segment->p_type == type)
			return true;
	return false;
}

uint64_t elf_dynamic_value(const struct elf_file *file, Elf64_Sxword tag)
{
	Elf64_Phdr dynamic;
	if (!elf_find_segment(file, PT_DYNAMIC, &dynamic))
		return 0;
	Elf64_Dyn entries[ENTRIES_PER_READ];
	for (size_t first = 0; first < MAX_DYNAMIC_ENTRIES; first += ENTRIES_PER_READ) {
		ssize_t size = read_at(file->fd, entries, sizeof entries, dynamic.p_offset + first * sizeof *entries);
		for (ssize_t i = 0; i < ENTRIES_PER_READ; i++) {
			bool was_read = i < size / (ssize_t)sizeof *entries;
			if (!was_read || entries[i].d_tag == DT_NULL)
				return 0;
			if (entries[i].d_tag == tag)
				return entries[i].d_un.d_val;
		}
	}
	return 0;
}

uint64_t elf_dynamic_table(const struct elf_file *file, Elf64_Sxword tag)
{
	uint64_t address = elf_dynamic_value(file, tag);
	Elf64_Phdr segment;
	for (unsigned i = 0; address && read_segment(file, i, &segment); i++)
		if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
			return segment.p_offset + (address - segment.p_vaddr);
	return 0;
}
