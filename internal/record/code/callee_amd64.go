package code

import (
	"bytes"
	"encoding/binary"
)

// The starts of the instructions by which code calls another file's. Each is followed by a distance from its end.
const (
	callDirect    = "\xe8"
	callViaSlot   = "\xff\x15"
	jumpViaSlot   = "\xff\x25"
	branchTarget  = "\xf3\x0f\x1e\xfa" // endbr64
	boundedPrefix = "\xf2"
	distanceSize  = 4
)

// slotCalledAt returns the slot of the global offset table that a call goes through, directly or by a stub, or 0.
func slotCalledAt(m *Module, returnAddress uint64) uint64 {
	const callSize = uint64(len(callViaSlot) + distanceSize)
	call, err := m.ELF.Read(returnAddress-callSize, callSize)
	if err != nil {
		return 0
	}
	opcode, distance := string(call[:len(callViaSlot)]), call[len(callViaSlot):]
	target := returnAddress + uint64(int32(binary.LittleEndian.Uint32(distance)))
	if opcode == callViaSlot {
		return target
	}
	if opcode[1:] != callDirect {
		return 0
	}
	const stubSize = 16
	stub := m.ELF.ReadSome(target, stubSize)
	jump := bytes.TrimPrefix(bytes.TrimPrefix(stub, []byte(branchTarget)), []byte(boundedPrefix))
	distance, isStub := bytes.CutPrefix(jump, []byte(jumpViaSlot))
	if !isStub || len(distance) < distanceSize {
		return 0
	}
	end := target + uint64(len(stub)-len(distance)+distanceSize)
	return end + uint64(int32(binary.LittleEndian.Uint32(distance)))
}
