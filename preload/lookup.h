// The wrappers of the calls that give out functions by name.
#pragma once

#include "hooks.h"

struct outcome on_lookup(const struct hook *hook, const struct arguments *arguments);
struct outcome on_proc_address(const struct hook *hook, const struct arguments *arguments);
