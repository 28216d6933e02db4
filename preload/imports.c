#include "imports.h"

#include <sys/mman.h>

#include "files.h"
#include "hooks.h"
#include "loads.h"
#include "session.h"
#include "symbols.h"
#include "system.h"

#define MAX_AWAITED 32

// Only a thread that loads files uses these.
static const struct function *awaited[MAX_AWAITED]; // for which a slot is unbound, as no file has them yet
static int awaited_count;

struct layout {
	const struct link_map *file;
	const Elf64_Phdr *segments;
	size_t segment_count;
	bool is_from_start;
};

// Returns the segment of a type that has an address, or NULL.
static const Elf64_Phdr *segment_at(const struct layout *layout, uint32_t type, const void *address)
{
	for (size_t i = 0; i < layout->segment_count; i++) {
		const Elf64_Phdr *segment = &layout->segments[i];
		if (segment->p_type == type && (uintptr_t)address - layout->file->l_addr - segment->p_vaddr < segment->p_memsz)
			return segment;
	}
	return NULL;
}

// The loader has made the whole pages of PT_GNU_RELRO read-only.
static bool store(const struct layout *layout, void **slot, void *stub)
{
	const Elf64_Phdr *relro = segment_at(layout, PT_GNU_RELRO, slot);
	uintptr_t page = real_page_of((uintptr_t)slot);
	bool is_protected = relro && page < real_page_of(layout->file->l_addr + relro->p_vaddr + relro->p_memsz);
	if (is_protected && SYSTEM_CALL(SYS_mprotect, page, real_page_size(), PROT_READ | PROT_WRITE))
		return false;
	__atomic_store_n(slot, stub, __ATOMIC_RELEASE);
	if (is_protected)
		SYSTEM_CALL(SYS_mprotect, page, real_page_size(), PROT_READ);
	return true;
}

static void await_definition(const struct function *function)
{
	for (int i = 0; i < awaited_count; i++)
		if (awaited[i] == function)
			return;
	if (awaited_count < MAX_AWAITED)
		awaited[awaited_count++] = function;
}

// Finds the first definition among the loaded files, and counts them all.
static int find_definitions(const char *name, const char *version, struct definition *found)
{
	int count = 0;
	for (const struct link_map *file = first_file(); file; file = file->l_next) {
		void *address = find_binding(file, name, version);
		if (address && !count++)
			*found = (struct definition){ address, file };
	}
	return count;
}

// Returns what the loader would bind a slot to at its first call, or NULL if that is not certain.
static void *bind(const struct layout *layout, const struct function *function, const char *version)
{
	struct definition first = { 0 };
	int count = find_definitions(function->name, version, &first);
	if (!count) {
		await_definition(function);
		return NULL;
	}
	// The first definition among the files of the start wins, but not in a file that was loaded with RTLD_DEEPBIND.
	// Whoever replaces a function of glibc only passes it on, so there that makes no difference.
	if (is_of_start(first.file) && (count == 1 || layout->is_from_start || function->role >= ROLE_LOOKUP))
		return first.address;
	// Any other file may be out of this one's scope, or be unloaded before it.
	if (count == 1 && depends_on(layout->file, first.file))
		return first.address;
	note_blind_spot(BLIND_TO_SLOT);
	return NULL;
}

// A slot that holds anything but a definition is left as it is: another library has redirected it.
static void redirect(const struct layout *layout, const struct symbol_table *table, const Elf64_Rela *relocation)
{
	uint32_t type = ELF64_R_TYPE(relocation->r_info);
	uint32_t index = ELF64_R_SYM(relocation->r_info);
	if (!index || (type != RELOCATION_CALL && type != RELOCATION_ADDRESS && type != RELOCATION_WORD))
		return;
	const struct function *function = function_named(table->names + table->symbols[index].st_name);
	// UCX's libucm patches the functions that it looks up, and should get the real ones.
	if (!function || (function->role == ROLE_LOOKUP && is_named(layout->file, "libucm")))
		return;
	void **slot = (void **)(layout->file->l_addr + relocation->r_offset);
	const Elf64_Phdr *segment = segment_at(layout, PT_LOAD, slot);
	if (!segment || !(segment->p_flags & PF_W) || (uintptr_t)slot % sizeof *slot) {
		note_blind_spot(BLIND_TO_SLOT);
		return;
	}

	void *target = *slot;
	void *stub = hook_if_defined(function, target);
	bool is_lazy = stub == target && type == RELOCATION_CALL && segment_at(layout, PT_LOAD, target);
	if (is_lazy) {
		target = bind(layout, function, version_of_symbol(table, index));
		stub = hook_if_defined(function, target);
	}
	if (stub != target && !store(layout, slot, stub))
		note_blind_spot(BLIND_TO_SLOT);
}

void redirect_file(const struct link_map *file, bool is_from_start)
{
	struct layout layout = { .file = file, .is_from_start = is_from_start };
	layout.segment_count = find_segments(file, &layout.segments);
	struct symbol_table table = symbol_table_of(file);
	for (int i = 0; i < awaited_count; i++)
		if (find_version(file, awaited[i]->name, NULL))
			note_blind_spot(BLIND_TO_SLOT);

	const Elf64_Rela *relocations = dynamic_address(file, DT_RELA);
	size_t count = dynamic_value(file, DT_RELASZ) / sizeof *relocations;
	for (size_t i = dynamic_value(file, DT_RELACOUNT); i < count; i++) // those before have no symbol
		redirect(&layout, &table, &relocations[i]);

	relocations = dynamic_address(file, DT_JMPREL);
	count = dynamic_value(file, DT_PLTRELSZ) / sizeof *relocations;
	for (size_t i = 0; i < count; i++)
		redirect(&layout, &table, &relocations[i]);
}

// The loader keeps its list as it is during this call. It stops at the first result that is not 0.
static int count_under_lock(struct dl_phdr_info *info, size_t size, void *name)
{
	(void)info;
	(void)size;
	struct definition first;
	return find_definitions(name, NULL, &first) + 1;
}

int count_definitions(const char *name)
{
	// In a forked child, the lock may belong to a thread that is not there.
	int result = is_forked_child() ? count_under_lock(NULL, 0, (void *)name) : dl_iterate_phdr(count_under_lock, (void *)name);
	return result - 1;
}
