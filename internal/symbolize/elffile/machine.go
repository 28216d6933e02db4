package elffile

import "debug/elf"

// Probes exist for x86-64 alone, whatever machine reads the files.
const (
	machine                = elf.EM_X86_64
	threadOffsetRelocation = uint32(elf.R_X86_64_TPOFF64)
)
