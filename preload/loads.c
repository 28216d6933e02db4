// A new file has to be seen to after the loader has filled its slots, and before its constructors run. Wrapping dlopen
// would be too late, and would change whose RUNPATH counts. But the start-up code that the compiler links into each
// file calls __gmon_start__, if there is one, at just that time and under the loader's lock.
#include "loads.h"

#include <dlfcn.h>

#include "files.h"
#include "gate.h"
#include "handover.h"
#include "hooks.h"
#include "imports.h"
#include "session.h"
#include "symbols.h"

#define LOAD_HOOK "__gmon_start__"

// Only a thread that loads files changes these.
static int start_count; // of the files that the program started with, which come first and stay
static uint64_t seen_loads, seen_unloads;

bool is_of_start(const struct link_map *wanted)
{
	const struct link_map *file = first_file();
	for (int i = 0; file && i < start_count; i++, file = file->l_next)
		if (file == wanted)
			return true;
	return false;
}

static int copy_first(struct dl_phdr_info *info, size_t size, void *copy)
{
	(void)size;
	*(struct dl_phdr_info *)copy = *info;
	return 1;
}

static int count_files(void)
{
	int count = 0;
	for (const struct link_map *file = first_file(); file; file = file->l_next)
		count++;
	return count;
}

// The loader appends new files to its list.
static void see_to_new_files(void)
{
	struct dl_phdr_info counts = { 0 };
	dl_iterate_phdr(copy_first, &counts);
	if (counts.dlpi_adds == seen_loads)
		return;
	if (counts.dlpi_subs != seen_unloads)
		process.code.unloads++;
	int count = count_files();
	bool is_start = !start_count;
	if (is_start)
		start_count = count;
	int64_t first = count - (int64_t)(counts.dlpi_adds - seen_loads);
	seen_loads = counts.dlpi_adds;
	seen_unloads = counts.dlpi_subs;

	bool has_news = false;
	int position = 0;
	for (const struct link_map *file = first_file(); file; file = file->l_next, position++) {
		if (position < first || file->l_ld == _DYNAMIC)
			continue;
		if (wraps_calls())
			redirect_file(file, position < start_count);
		else if (position >= start_count)
			has_news |= is_new_to_tracer(file);
	}
	if (is_start)
		wait_at_start();
	else if (has_news)
		wait_after_load();
}

static bool follows_loads(void)
{
	return has_gate() || (wraps_calls() && is_recording());
}

// The files of the start are initialised without the lock, perhaps while another thread is loading one.
__attribute__((visibility("default"))) void __gmon_start__(void)
{
	if (follows_loads() && !is_of_start(file_with_code(__builtin_return_address(0))))
		see_to_new_files();
}

static void miss_loads(enum blind_spot why)
{
	if (wraps_calls())
		note_blind_spot(why);
	else
		hand_over_to_guardian();
}

void follow_loads(void)
{
	if (!follows_loads())
		return;
	if (!start_count)
		see_to_new_files();
	if (find_definition(first_file(), LOAD_HOOK).file != own_file())
		miss_loads(BLIND_TO_LOADS);
}

// The library is not in another namespace. This has to keep its caller, whose RUNPATH counts.
WRAPPER void *dlmopen(Lmid_t namespace, const char *file, int mode)
{
	if (namespace != LM_ID_BASE && follows_loads())
		miss_loads(BLIND_TO_NAMESPACE);
	void *(*next)(Lmid_t, const char *, int) = find_definition(own_file()->l_next, "dlmopen").address;
	__attribute__((musttail)) return next(namespace, file, mode);
}
