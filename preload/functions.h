// The functions whose calls are recorded where there are no probes.
#pragma once

#include <stdbool.h>

#include "shared.h"

#define MAX_HOPS 3

// Where a value is. These mirror package probes, from whose table ./table writes the rows.
enum base { BASE_NONE, BASE_ARGUMENT, BASE_RESULT, BASE_STRUCT };

struct source {
	uint8_t field; // FIELD_COUNT is the blob
	uint8_t base;
	uint8_t argument;
	uint8_t hops;
	bool is_narrow;
	bool is_at_return;
	int16_t offsets[MAX_HOPS];
};

enum result { RESULT_POINTER, RESULT_STATUS, RESULT_VOID };

enum role {
	ROLE_ROW, // it is in the table of probes
	ROLE_PROC_ADDRESS, // it gives out such functions

	// These are glibc's.
	ROLE_LOOKUP,
	ROLE_ADDRESS,
	ROLE_MAPPING,
	ROLE_DESCRIPTOR,
	ROLE_CLOSE_FROM,
	ROLE_SYSCALL,
};

struct function {
	const char *name;
	uint8_t role;
	uint16_t number; // of its row, or of its system call

	// The rest is for a row.
	const char *version;
	uint16_t family; // rows that do the same may wrap each other
	uint8_t result;
	bool wants_stack, is_opaque, is_polled;
	uint8_t descriptor; // one more than the field that has one to follow, or 0
	struct source sources[FIELD_COUNT + 2]; // up to the first that has no base
};

// The rows, in the order of their names.
extern const struct function functions[] __attribute__((visibility("hidden")));
extern const int function_count __attribute__((visibility("hidden")));

// Returns NULL if there is none.
const struct function *function_named(const char *name);
