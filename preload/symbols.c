#include "symbols.h"

#include <sys/mman.h>

#include "system.h"

struct symbol_table {
	Elf64_Sym *symbols;
	const char *names;
	const uint32_t *gnu_hash;
	const uint32_t *hash;
	const Elf64_Versym *version_numbers;
	const Elf64_Verdef *versions;
};

// The rest of an Elf64_Versym says whether the version is the default.
#define VERSION_NUMBER 0x7fff

static struct symbol_table symbol_table_of(const struct link_map *file)
{
	struct symbol_table table = { 0 };
	for (const Elf64_Dyn *entry = file->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
		// The loader has added the file's bias, unless the section is read-only. The vDSO of gVisor and of old
		// kernels is linked at a negative address.
		uintptr_t address = entry->d_un.d_ptr;
		if ((intptr_t)address < (intptr_t)file->l_addr)
			address += file->l_addr;
		if (entry->d_tag == DT_SYMTAB)
			table.symbols = (Elf64_Sym *)address;
		else if (entry->d_tag == DT_STRTAB)
			table.names = (const char *)address;
		else if (entry->d_tag == DT_GNU_HASH)
			table.gnu_hash = (const uint32_t *)address;
		else if (entry->d_tag == DT_HASH)
			table.hash = (const uint32_t *)address;
		else if (entry->d_tag == DT_VERSYM)
			table.version_numbers = (const Elf64_Versym *)address;
		else if (entry->d_tag == DT_VERDEF)
			table.versions = (const Elf64_Verdef *)address;
	}
	return table;
}

const char *after_prefix(const char *text, const char *prefix)
{
	while (*prefix && *prefix == *text) {
		prefix++;
		text++;
	}
	return *prefix ? NULL : text;
}

// Tells whether a symbol has a version other than those of glibc, libstdc++ and the vDSO. The loader would pass over it
// for a caller that was linked against them.
static bool has_private_version(const struct symbol_table *table, uint32_t index)
{
	const Elf64_Verdef *version = table->versions;
	uint16_t number = version ? table->version_numbers[index] & VERSION_NUMBER : VER_NDX_GLOBAL;
	if (number <= VER_NDX_GLOBAL)
		return false;
	while (version->vd_ndx != number) {
		if (!version->vd_next)
			return false;
		version = (const Elf64_Verdef *)((const char *)version + version->vd_next);
	}
	const Elf64_Verdaux *naming = (const Elf64_Verdaux *)((const char *)version + version->vd_aux);
	const char *name = table->names + naming->vda_name;
	return !after_prefix(name, "GLIBC") && !after_prefix(name, "CXXABI_") && !after_prefix(name, "LINUX_");
}

static bool defines(const struct symbol_table *table, uint32_t index, const char *name)
{
	const Elf64_Sym *symbol = &table->symbols[index];
	if (symbol->st_shndx == SHN_UNDEF || !symbol->st_value || ELF64_ST_BIND(symbol->st_info) == STB_LOCAL)
		return false;
	const char *rest = after_prefix(table->names + symbol->st_name, name);
	return rest && !*rest && !has_private_version(table, index);
}

static Elf64_Sym *search_gnu_hash(const struct symbol_table *table, const char *name)
{
	uint32_t hash = 5381;
	for (const char *letter = name; *letter; letter++)
		hash = hash * 33 + (uint8_t)*letter;

	uint32_t bucket_count = table->gnu_hash[0];
	uint32_t first_hashed = table->gnu_hash[1];
	size_t bloom_words = table->gnu_hash[2];
	const uint32_t *buckets = table->gnu_hash + 4 + 2 * bloom_words;
	const uint32_t *hashes = buckets + bucket_count;
	uint32_t index = bucket_count ? buckets[hash % bucket_count] : STN_UNDEF;
	while (index != STN_UNDEF) {
		// The lowest bit marks the end of a chain.
		uint32_t other = hashes[index - first_hashed];
		if ((other | 1) == (hash | 1) && defines(table, index, name))
			return &table->symbols[index];
		index = other & 1 ? STN_UNDEF : index + 1;
	}
	return NULL;
}

static Elf64_Sym *search_hash(const struct symbol_table *table, const char *name)
{
	uint32_t hash = 0;
	for (const char *letter = name; *letter; letter++) {
		hash = (hash << 4) + (uint8_t)*letter;
		hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
	}

	uint32_t bucket_count = table->hash[0];
	const uint32_t *buckets = table->hash + 2;
	const uint32_t *chains = buckets + bucket_count;
	uint32_t index = bucket_count ? buckets[hash % bucket_count] : STN_UNDEF;
	while (index != STN_UNDEF && !defines(table, index, name))
		index = chains[index];
	return index == STN_UNDEF ? NULL : &table->symbols[index];
}

static Elf64_Sym *find_symbol(const struct link_map *file, const char *name)
{
	struct symbol_table table = symbol_table_of(file);
	if (!table.symbols || !table.names)
		return NULL;
	if (table.gnu_hash)
		return search_gnu_hash(&table, name);
	return table.hash ? search_hash(&table, name) : NULL;
}

const void *find_export(const struct link_map *file, const char *name)
{
	const Elf64_Sym *symbol = find_symbol(file, name);
	return symbol ? (const void *)(file->l_addr + symbol->st_value) : NULL;
}

const struct link_map *own_file(void)
{
	const struct link_map *file = first_file();
	while (file->l_next && file->l_ld != _DYNAMIC)
		file = file->l_next;
	return file;
}

struct definition find_definition(const struct link_map *file, const char *name)
{
	for (; file; file = file->l_next) {
		const Elf64_Sym *symbol = find_symbol(file, name);
		if (!symbol)
			continue;
		void *address = (void *)(file->l_addr + symbol->st_value);
		if (ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC)
			address = ((void *(*)(void))address)();
		return (struct definition){ address, file };
	}
	return (struct definition){ 0 };
}

// The loader ignores a symbol whose value is 0. The table is in a segment without code, and the names come after it.
void withdraw_exports(const char *const *names, int count)
{
	const struct link_map *self = own_file();
	struct symbol_table table = symbol_table_of(self);
	uintptr_t start = page_of((uintptr_t)table.symbols);
	size_t size = (uintptr_t)table.names - start;
	if (!count || SYSTEM_CALL(SYS_mprotect, start, size, PROT_READ | PROT_WRITE))
		return;
	for (int i = 0; i < count; i++) {
		Elf64_Sym *symbol = find_symbol(self, names[i]);
		if (symbol)
			symbol->st_value = 0;
	}
	SYSTEM_CALL(SYS_mprotect, start, size, PROT_READ);
}
