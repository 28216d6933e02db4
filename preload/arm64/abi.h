// What handing the library on needs to know of arm64.
#pragma once

#include <elf.h>

#define OWN_MACHINE EM_AARCH64

// glibc has had only one posix_spawn here.
#define SPAWN_VERSION "GLIBC_2.17"
