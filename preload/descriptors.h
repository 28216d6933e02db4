// Descriptors that hold GPU memory, from the call that makes one to its close. It does what bpf/descriptors.h does.
#pragma once

#include "hooks.h"

// Returns the inode of the descriptor's file. All opens of a device share theirs, so for one of those it returns 0.
uint64_t follow_descriptor(int descriptor);

// It takes a system call's number and its arguments.
struct outcome on_descriptor(const struct hook *hook, const struct arguments *arguments, int number, const uint64_t *in);
