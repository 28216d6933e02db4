#include "files.h"

#include <sys/auxv.h>

#include "allocator.h"
#include "cursor.h"
#include "live.h"
#include "python.h"
#include "symbols.h"
#include "system.h"

// Bounds a walk of the loader's list, which another thread may be changing.
#define MAX_FILES 65536

#define ELF_MAGIC 0x464c457f
#define FNV_BASIS 0xcbf29ce484222325ULL
#define FNV_PRIME 0x100000001b3ULL

// The layout of struct dl_find_object.
struct file {
	uint64_t flags;
	uintptr_t start, end;
	const struct link_map *record;
	uintptr_t index; // its .eh_frame_hdr, or 0
	uint64_t reserved[7];
};

// An entry of the index. Both count from the index's start.
struct index_entry {
	int32_t code, description;
};

static int (*find_object)(uintptr_t code, struct file *file); // since glibc 2.35

void prepare_files(void)
{
	find_object = find_definition(first_file(), "_dl_find_object").address;
}

void distrust_records(void)
{
	find_object = NULL;
}

// Returns the loader's record of the file that starts nearest below an address.
static const struct link_map *nearest_record(uintptr_t code)
{
	const struct link_map *nearest = NULL;
	uintptr_t nearest_base = 0;
	uintptr_t known = 0;
	const struct link_map *record = first_file();
	for (int i = 0; i < MAX_FILES && is_readable((uintptr_t)record, sizeof *record, &known); i++) {
		uintptr_t base = record->l_addr;
		if (base <= code && (!nearest || base > nearest_base)) {
			nearest = record;
			nearest_base = base;
		}
		record = record->l_next;
	}
	return nearest;
}

size_t find_segments(const struct link_map *record, const Elf64_Phdr **segments)
{
	if (record == first_file()) {
		*segments = (const Elf64_Phdr *)getauxval(AT_PHDR);
		return getauxval(AT_PHNUM);
	}
	uintptr_t known = 0;
	const Elf64_Ehdr *header = (const Elf64_Ehdr *)record->l_addr;
	if (!is_readable((uintptr_t)header, sizeof *header, &known))
		return 0;
	*segments = (const Elf64_Phdr *)((uintptr_t)header + header->e_phoff);
	size_t count = header->e_phnum;
	return is_readable((uintptr_t)*segments, count * sizeof **segments, &known) ? count : 0;
}

static bool search_list(uintptr_t code, struct file *file)
{
	const struct link_map *record = nearest_record(code);
	if (!record)
		return false;
	const Elf64_Phdr *segments = NULL;
	size_t count = find_segments(record, &segments);
	bool are_its_segments = false;
	file->start = UINTPTR_MAX;
	for (size_t i = 0; i < count; i++) {
		uintptr_t start = record->l_addr + segments[i].p_vaddr;
		if (segments[i].p_type == PT_DYNAMIC) {
			are_its_segments = start == (uintptr_t)record->l_ld;
		} else if (segments[i].p_type == PT_GNU_EH_FRAME) {
			file->index = start;
		} else if (segments[i].p_type == PT_LOAD && segments[i].p_flags & PF_X) { // these are in order
			// Only the code counts. The kernel leaves a hole before the loader's data, where other files can land.
			file->start = start < file->start ? start : file->start;
			file->end = start + segments[i].p_memsz;
		}
	}
	file->record = record;
	return are_its_segments && code >= file->start && code < file->end;
}

static bool find_file(uintptr_t code, struct file *file)
{
	return find_object ? !find_object(code, file) : search_list(code, file);
}

const struct link_map *file_with_code(const void *code)
{
	struct file file = { 0 };
	return find_file((uintptr_t)code, &file) ? file.record : NULL;
}

static uint64_t fingerprint_of(const struct file *file)
{
	uintptr_t header = find_object ? page_of(file->start) : file->record->l_addr;
	if (file->record == first_file())
		header = page_of(getauxval(AT_PHDR));
	uintptr_t known = 0;
	if (!is_readable(header, FINGERPRINTED_BYTES, &known) || *(const uint32_t *)header != ELF_MAGIC)
		return 0;
	uint64_t hash = FNV_BASIS;
	for (int i = 0; i < FINGERPRINTED_BYTES; i++)
		hash = (hash ^ ((const uint8_t *)header)[i]) * FNV_PRIME;
	return hash;
}

static void tell_tracer(const struct file *file)
{
	struct shared *shared = process.session.shared;
	if (!shared)
		return;
	uint64_t fingerprint = fingerprint_of(file);
	uint32_t version = ++process.code.version;
	struct file_note *note = &shared->notes[version % NOTE_COUNT];
	note->start = file->start;
	note->end = file->end;
	note->bias = file->record->l_addr;
	note->fingerprint = fingerprint;
	__atomic_store_n(&note->version, version, __ATOMIC_RELEASE);
}

// Returns false if no file has this code.
static __attribute__((noinline)) bool find_index(uintptr_t code, uintptr_t *index)
{
	struct code *cache = &process.code;
	uint64_t end_and_index[2];
	for (uint32_t i = 0; i < FILE_COUNT && i < cache->files_found; i++) {
		uintptr_t start = cache->files[i].start;
		bool is_valid = start <= code && read_cached(&cache->files[i].end_and_index, start, end_and_index);
		if (is_valid && code < end_and_index[0]) {
			*index = end_and_index[1];
			return true;
		}
	}

	struct file file = { 0 };
	if (!find_file(code, &file))
		return false;
	// Another allocator does not show when a record is freed, and so whether it is still that of the same file.
	if (!is_first_allocator() || follow_file(file.record)) {
		tell_tracer(&file);
		note_if_python(file.record);
	}
	uint32_t oldest = cache->files_found++ % FILE_COUNT;
	cache->files[oldest].start = file.start;
	write_cached(&cache->files[oldest].end_and_index, file.start, (uint64_t[]){ file.end, file.index });
	*index = file.index;
	return true;
}

// The index has a version, three encodings, the address of .eh_frame, a count, and that many entries in order.
static uintptr_t search_index(uintptr_t index, uintptr_t code)
{
	const int longest_header = 20;
	uintptr_t known = 0;
	if (!is_readable(index, longest_header, &known))
		return 0;
	struct cursor header = { .at = index, .end = index + longest_header };
	uint8_t version = read_unsigned(&header, 1);
	uint8_t address_encoding = read_unsigned(&header, 1);
	uint8_t count_encoding = read_unsigned(&header, 1);
	uint8_t entry_encoding = read_unsigned(&header, 1);
	read_pointer(&header, address_encoding);
	uint32_t count = read_pointer(&header, count_encoding);
	if (header.has_failed || version != 1 || entry_encoding != (POINTER_FROM_INDEX | SDATA4))
		return 0;

	const struct index_entry *entries = (const struct index_entry *)header.at;
	uintptr_t description = 0;
	uint32_t low = 0;
	uint32_t high = count;
	while (low < high) {
		uint32_t middle = low + (high - low) / 2;
		if (!is_readable((uintptr_t)&entries[middle], sizeof *entries, &known))
			return 0;
		if (index + entries[middle].code <= code) {
			description = index + entries[middle].description;
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	return description;
}

struct description find_description(uintptr_t code)
{
	uintptr_t index = 0;
	if (!find_index(code, &index))
		return (struct description){ .why_none = STACK_UNKNOWN_CODE };
	return (struct description){ search_index(index, code), STACK_NO_RULE };
}
