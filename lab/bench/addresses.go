//go:build linux

package main

import "math/bits"

// addressSpace hands out addresses as an allocator does: what was freed last of that size, or else new ones.
type addressSpace struct {
	next  uint64
	freed [64][]uint64 // by size class
}

// sizeClass is the power of two that holds a length.
func sizeClass(length uint64) int { return bits.Len64(length - 1) }

func (s *addressSpace) allocate(length uint64) uint64 {
	class := sizeClass(length)
	if freed := s.freed[class]; len(freed) > 0 {
		s.freed[class] = freed[:len(freed)-1]
		return freed[len(freed)-1]
	}
	address := s.next
	s.next += 1 << class
	return address
}

func (s *addressSpace) free(address, length uint64) {
	class := sizeClass(length)
	s.freed[class] = append(s.freed[class], address)
}
