// The wrapper of every row of the table of probes. It does what bpf/calls.h does.
#pragma once

#include "hooks.h"

struct outcome on_row(const struct hook *hook, const struct arguments *arguments);
