// What handing the library on needs to know of x86-64.
#pragma once

#include <elf.h>

#define OWN_MACHINE EM_X86_64

// glibc's versions of posix_spawn and posix_spawnp. versions.map names them too.
#define OLD_SPAWN_VERSION "GLIBC_2.2.5"
#define SPAWN_VERSION "GLIBC_2.15"
