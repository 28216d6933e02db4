// Package cpu says which code this processor runs, and takes off what it keeps in the upper bits of a pointer.
package cpu

import (
	"debug/elf"
	"runtime"
)

var traceable = map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}

// Runs reports whether code of an architecture can be traced here.
func Runs(machine elf.Machine) bool { return traceable[machine] == runtime.GOARCH }

// Untagged returns a pointer to data without the tag that an allocator may have put in its top byte.
func Untagged(pointer uint64) uint64 { return pointer & dataMask }

// Unsigned returns a return address without its signature.
func Unsigned(pointer uint64) uint64 { return pointer & CodeMask }
