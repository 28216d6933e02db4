#include "environment.h"

#include "carry.h"
#include "proc_environ.h"

#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD="
#define PRELOAD_LENGTH (sizeof PRELOAD - 1)
// The entry's new name, for whoever still finds the string: in a copy of the array, or in /proc.
#define RENAMED "MRTRACE_SO="
_Static_assert(sizeof RENAMED == sizeof PRELOAD, "an entry is renamed in place");

static bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

// Returns what follows the library in an entry that preloads it first. For any other entry, it returns NULL.
static char *after_library(char *entry)
{
	const char *library = library_path();
	if (!library || !starts_with(entry, PRELOAD) || !starts_with(entry + PRELOAD_LENGTH, library))
		return NULL;
	char *rest = entry + PRELOAD_LENGTH + strlen(library);
	if (*rest == ':' || *rest == ' ')
		return rest + 1;
	return *rest == '\0' ? rest : NULL;
}

// Removes an entry, and returns the array's new start. The end stays where it is, since programs look for the auxiliary
// vector behind it. Some, such as Go's, walk there from the old start, so that slot repeats the next.
static char **remove_entry(char **entries, const char *entry)
{
	size_t index = 0;
	while (entries && entries[index] && entries[index] != entry)
		index++;
	if (!entries || !entries[index])
		return entries;
	memmove(entries + 1, entries, index * sizeof *entries);
	entries[0] = entries[1] ? entries[1] : "";
	return entries + 1;
}

void hide_library(char **initial_environment)
{
	char *entry = NULL;
	size_t preload_entries = 0;
	for (char **slot = initial_environment ? initial_environment : __environ; slot && *slot; slot++) {
		if (starts_with(*slot, PRELOAD)) {
			entry = *slot;
			preload_entries++;
		}
	}
	char *users_list = entry ? after_library(entry) : NULL;
	if (!users_list)
		return;

	bool is_shared_with_user = preload_entries == 1 && *users_list != '\0'; // as when it was set by hand
	if (is_shared_with_user) {
		memmove(entry + PRELOAD_LENGTH, users_list, strlen(users_list) + 1);
		return;
	}
	char **remaining = remove_entry(initial_environment, entry);
	if (__environ == initial_environment) {
		__environ = remaining;
	} else if (__environ) {
		// An earlier constructor may have called setenv. glibc gives that array to realloc, so it keeps its start.
		char **kept = __environ;
		for (char **slot = __environ; *slot; slot++)
			if (*slot != entry)
				*kept++ = *slot;
		*kept = NULL;
	}
	memcpy(entry, RENAMED, PRELOAD_LENGTH); // NOLINT(bugprone-not-null-terminated-result): the value follows
	cut_proc_environ(entry);
}

const char *first_value(char *const environment[], const char *prefix)
{
	for (char *const *slot = environment; slot && *slot; slot++)
		if (starts_with(*slot, prefix))
			return *slot + strlen(prefix);
	return NULL;
}

const char *preload_list(char *const environment[])
{
	const char *list = "";
	for (char *const *slot = environment; slot && *slot; slot++)
		if (starts_with(*slot, PRELOAD))
			list = *slot + PRELOAD_LENGTH;
	return list;
}

static size_t count_entries(char *const environment[])
{
	size_t count = 0;
	while (environment && environment[count])
		count++;
	return count;
}

static size_t size_of_copy(size_t entries, const char *users_list)
{
	size_t array = (entries + 2) * sizeof(char *); // with the library's entry and the final NULL
	return array + PRELOAD_LENGTH + strlen(library_path()) + sizeof ":" + strlen(users_list);
}

size_t size_with_library(char *const environment[])
{
	return size_of_copy(count_entries(environment), preload_list(environment));
}

char **add_library(char *const environment[], size_t size, void *memory)
{
	char **copy = memory;
	size_t count = count_entries(environment);
	const char *users_list = preload_list(environment);
	if (size_of_copy(count, users_list) > size)
		return NULL;
	for (size_t i = 0; i < count; i++)
		copy[i] = environment[i];
	copy[count] = (char *)&copy[count + 2];
	copy[count + 1] = NULL;

	char *end = stpcpy(stpcpy(copy[count], PRELOAD), library_path());
	if (*users_list != '\0')
		stpcpy(stpcpy(end, ":"), users_list);
	return copy;
}
