// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "calls.h"
#include "lifecycle.h"
#ifdef __TARGET_ARCH_arm64
#include "arm64_signalled.h"
#endif

char mrtrace_license[] SEC("license") = "Dual MIT/GPL";

// Naming these types keeps them in the object, where bpf2go finds them.
const struct page_record *keep_page_record;
const struct process_record *keep_process_record;
const struct mapping_record *keep_mapping_record;
const struct descriptor_record *keep_descriptor_record;
const enum source_base *keep_source_base;
const enum exit_form *keep_exit_form;
const enum counter *keep_counter;
const enum backing *keep_backing;
const enum frame_base *keep_frame_base;
const enum hold_key *keep_hold_key;
