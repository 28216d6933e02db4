// Package address takes off what a processor keeps in the upper bits of a pointer.
package address

// Untagged returns a pointer to data without the tag that an allocator may have put in its top byte.
func Untagged(pointer uint64) uint64 { return pointer & dataMask }

// Unsigned returns a return address without its signature.
func Unsigned(pointer uint64) uint64 { return pointer & CodeMask }
