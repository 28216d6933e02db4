// The wrappers of the loader's calls, and of others that give out functions by name.
#pragma once

#include "hooks.h"

struct outcome on_lookup(const struct hook *hook, const struct arguments *arguments);
struct outcome on_address(const struct hook *hook, const struct arguments *arguments);
struct outcome on_proc_address(const struct hook *hook, const struct arguments *arguments);
