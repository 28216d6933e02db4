package python

import "encoding/binary"

// farJumps returns the targets of what look like conditional jumps in some code.
func farJumps(code []byte, address uint64) (targets []uint64) {
	const jumpSize = 6 // 0f 8x, and a distance
	for i := 0; i+jumpSize <= len(code); i++ {
		if code[i] == 0x0f && code[i+1]&0xf0 == 0x80 {
			distance := int32(binary.LittleEndian.Uint32(code[i+2:]))
			targets = append(targets, address+uint64(i+jumpSize)+uint64(distance))
		}
	}
	return targets
}
