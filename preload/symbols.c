#include "symbols.h"

#include <sys/mman.h>

#include "system.h"

// Which definitions of a name will do.
enum wanted {
	STANDARD, // all but those with a private version
	NAMED, // that of one version, or one that has none
	OLDEST, // that of the file's first version, or one that has none
	DEFAULT, // the one that a program would be linked to today
};

struct query {
	const char *name;
	enum wanted wanted;
	const char *version; // with NAMED
};

// The rest of an Elf64_Versym says whether the version is the default.
#define VERSION_NUMBER 0x7fff
#define FIRST_VERSION 2

uintptr_t dynamic_value(const struct link_map *file, int64_t tag)
{
	for (const Elf64_Dyn *entry = file->l_ld; entry && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

// The loader has added the file's bias to some, unless the section is read-only. The vDSO of gVisor and of old kernels
// is linked at a negative address.
void *dynamic_address(const struct link_map *file, int64_t tag)
{
	uintptr_t address = dynamic_value(file, tag);
	if (address && (intptr_t)address < (intptr_t)file->l_addr)
		address += file->l_addr;
	return (void *)address;
}

struct symbol_table symbol_table_of(const struct link_map *file)
{
	return (struct symbol_table){
		.symbols = dynamic_address(file, DT_SYMTAB),
		.names = dynamic_address(file, DT_STRTAB),
		.gnu_hash = dynamic_address(file, DT_GNU_HASH),
		.hash = dynamic_address(file, DT_HASH),
		.version_numbers = dynamic_address(file, DT_VERSYM),
		.versions = dynamic_address(file, DT_VERDEF),
		.needs = dynamic_address(file, DT_VERNEED),
	};
}

int compare_names(const char *first, const char *second)
{
	while (*first && *first == *second) {
		first++;
		second++;
	}
	return (uint8_t)*first - (uint8_t)*second;
}

const char *after_prefix(const char *text, const char *prefix)
{
	while (*prefix && *prefix == *text) {
		prefix++;
		text++;
	}
	return *prefix ? NULL : text;
}

bool is_named(const struct link_map *file, const char *prefix)
{
	const char *name = file->l_name;
	for (const char *letter = name; *letter; letter++)
		if (*letter == '/')
			name = letter + 1;
	return after_prefix(name, prefix);
}

static bool is_needed_by(const struct link_map *file, const struct link_map *other)
{
	const char *names = dynamic_address(file, DT_STRTAB);
	uintptr_t own_name = dynamic_value(other, DT_SONAME);
	for (const Elf64_Dyn *entry = file->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag != DT_NEEDED)
			continue;
		const char *name = names + entry->d_un.d_val;
		if (own_name ? !compare_names(name, (const char *)dynamic_address(other, DT_STRTAB) + own_name) :
			       is_named(other, name) || !compare_names(name, other->l_name))
			return true;
	}
	return false;
}

bool depends_on(const struct link_map *file, const struct link_map *other)
{
	if (file == other || is_needed_by(file, other))
		return true;
	for (const struct link_map *between = first_file(); between; between = between->l_next)
		if (is_needed_by(file, between) && is_needed_by(between, other))
			return true;
	return false;
}

static const char *defined_version(const struct symbol_table *table, uint16_t number)
{
	const Elf64_Verdef *version = table->versions;
	while (version && version->vd_ndx != number)
		version = version->vd_next ? (const Elf64_Verdef *)((const char *)version + version->vd_next) : NULL;
	if (!version)
		return NULL;
	const Elf64_Verdaux *naming = (const Elf64_Verdaux *)((const char *)version + version->vd_aux);
	return table->names + naming->vda_name;
}

static const char *needed_version(const struct symbol_table *table, uint16_t number)
{
	const Elf64_Verneed *file = table->needs;
	while (file) {
		const Elf64_Vernaux *version = (const Elf64_Vernaux *)((const char *)file + file->vn_aux);
		for (int i = 0; i < file->vn_cnt; i++) {
			if ((version->vna_other & VERSION_NUMBER) == number)
				return table->names + version->vna_name;
			version = (const Elf64_Vernaux *)((const char *)version + version->vna_next);
		}
		file = file->vn_next ? (const Elf64_Verneed *)((const char *)file + file->vn_next) : NULL;
	}
	return NULL;
}

const char *version_of_symbol(const struct symbol_table *table, uint32_t index)
{
	uint16_t number = table->version_numbers ? table->version_numbers[index] & VERSION_NUMBER : VER_NDX_GLOBAL;
	if (number <= VER_NDX_GLOBAL)
		return NULL;
	const char *defined = defined_version(table, number);
	return defined ? defined : needed_version(table, number);
}

static bool has_wanted_version(const struct symbol_table *table, uint32_t index, const struct query *query)
{
	const char *version = version_of_symbol(table, index);
	if (!version)
		return true;
	switch (query->wanted) {
	case NAMED:
		return !compare_names(version, query->version);
	case OLDEST:
		return (table->version_numbers[index] & VERSION_NUMBER) == FIRST_VERSION;
	case DEFAULT:
		return table->version_numbers[index] <= VERSION_NUMBER;
	default: // the loader would pass over any other for a caller that was linked against these
		return after_prefix(version, "GLIBC") || after_prefix(version, "CXXABI_") || after_prefix(version, "LINUX_");
	}
}

static bool defines(const struct symbol_table *table, uint32_t index, const struct query *query)
{
	const Elf64_Sym *symbol = &table->symbols[index];
	if (symbol->st_shndx == SHN_UNDEF || !symbol->st_value || ELF64_ST_BIND(symbol->st_info) == STB_LOCAL)
		return false;
	return !compare_names(table->names + symbol->st_name, query->name) && has_wanted_version(table, index, query);
}

static Elf64_Sym *search_gnu_hash(const struct symbol_table *table, const struct query *query)
{
	uint32_t hash = 5381;
	for (const char *letter = query->name; *letter; letter++)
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
		if ((other | 1) == (hash | 1) && defines(table, index, query))
			return &table->symbols[index];
		index = other & 1 ? STN_UNDEF : index + 1;
	}
	return NULL;
}

static Elf64_Sym *search_hash(const struct symbol_table *table, const struct query *query)
{
	uint32_t hash = 0;
	for (const char *letter = query->name; *letter; letter++) {
		hash = (hash << 4) + (uint8_t)*letter;
		hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
	}

	uint32_t bucket_count = table->hash[0];
	const uint32_t *buckets = table->hash + 2;
	const uint32_t *chains = buckets + bucket_count;
	uint32_t index = bucket_count ? buckets[hash % bucket_count] : STN_UNDEF;
	while (index != STN_UNDEF && !defines(table, index, query))
		index = chains[index];
	return index == STN_UNDEF ? NULL : &table->symbols[index];
}

static Elf64_Sym *search(const struct symbol_table *table, struct query query)
{
	if (!table->symbols || !table->names)
		return NULL;
	if (table->gnu_hash)
		return search_gnu_hash(table, &query);
	return table->hash ? search_hash(table, &query) : NULL;
}

static Elf64_Sym *find_symbol(const struct link_map *file, const char *name)
{
	struct symbol_table table = symbol_table_of(file);
	return search(&table, (struct query){ name, STANDARD, NULL });
}

static void *address_of(const struct link_map *file, const Elf64_Sym *symbol)
{
	if (!symbol)
		return NULL;
	void *address = (void *)(file->l_addr + symbol->st_value);
	void *(*choose)(uint64_t capabilities) = address;
	return ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC ? choose(getauxval(AT_HWCAP)) : address;
}

void *find_version(const struct link_map *file, const char *name, const char *version)
{
	struct symbol_table table = symbol_table_of(file);
	const Elf64_Sym *symbol = version ? search(&table, (struct query){ name, NAMED, version }) : NULL;
	return address_of(file, symbol ? symbol : search(&table, (struct query){ name, DEFAULT, NULL }));
}

void *find_binding(const struct link_map *file, const char *name, const char *version)
{
	struct symbol_table table = symbol_table_of(file);
	if (version)
		return address_of(file, search(&table, (struct query){ name, NAMED, version }));
	const Elf64_Sym *symbol = search(&table, (struct query){ name, OLDEST, NULL });
	return address_of(file, symbol ? symbol : search(&table, (struct query){ name, DEFAULT, NULL }));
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
		void *address = address_of(file, find_symbol(file, name));
		if (address)
			return (struct definition){ address, file };
	}
	return (struct definition){ 0 };
}

// The loader ignores a symbol whose value is 0. The table is in a segment without code, and the names come after it.
void withdraw_exports(const char *const *names, int count)
{
	const struct link_map *self = own_file();
	struct symbol_table table = symbol_table_of(self);
	uintptr_t start = real_page_of((uintptr_t)table.symbols);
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
