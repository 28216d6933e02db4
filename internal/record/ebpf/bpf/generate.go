package bpf

// The compiler is pinned, and paths are kept out of the object, so that CI can
// rebuild it byte for byte.
//go:generate go tool bpf2go -cc clang-14 -strip llvm-strip-14 -target amd64,arm64 -tags linux -output-stem programs -type block_record -type process_record -type mapping_record -type descriptor_record -type place -type stack_context -type call_record -type source_base -type exit_form -type counter -type backing -type limits -type losses -type record_type -type result_style -type stack_form -type frame_base -type hold_reason -type hold_key -type header -type source -type values gen ../../../../bpf/mrtrace.c -- -Wall -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
