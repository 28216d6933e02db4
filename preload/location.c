// Where the library's own file is.
#include "carry.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

// The folder has to fit in the address of a socket, which has 108 bytes.
#define MAX_FOLDER 108

static char folder[MAX_FOLDER];
static const char *_Atomic path; // the loader's copy; set after folder

const char *library_path(void)
{
	if (path)
		return path;
	Dl_info self;
	if (!dladdr(folder, &self) || !self.dli_fname || self.dli_fname[0] != '/')
		return NULL;
	size_t length = strrchr(self.dli_fname, '/') - self.dli_fname;
	if (length >= sizeof folder)
		return NULL;
	memcpy(folder, self.dli_fname, length);
	path = self.dli_fname;
	return path;
}

const char *library_folder(void)
{
	return library_path() ? folder : NULL;
}
