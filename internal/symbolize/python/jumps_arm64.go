package python

import "golang.org/x/arch/arm64/arm64asm"

// farJumps returns the targets of the plain jumps in some code. A conditional one can't reach another section.
func farJumps(code []byte, address uint64) (targets []uint64) {
	const size, opcodeBits, jump = 4, 0xfc, 0x14
	for i := 0; i+size <= len(code); i += size {
		if code[i+size-1]&opcodeBits != jump { // decoding them all would take long
			continue
		}
		in, _ := arm64asm.Decode(code[i:])
		distance, _ := in.Args[0].(arm64asm.PCRel)
		targets = append(targets, address+uint64(i)+uint64(distance))
	}
	return targets
}
