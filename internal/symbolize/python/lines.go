package python

import "strings"

const longestTable = 64 << 10 // MAX_LINE_TABLE in bpf/cpython.h

// lineTable says which line each instruction of a code object is on. CPython describes the formats in
// Objects/lnotab_notes.txt, and that of 3.11 in InternalDocs/code_objects.md.
type lineTable struct {
	version uint16
	first   int
	data    string
}

// lineAt takes an instruction's offset in bytes. It returns 0 if that has no line.
func (t lineTable) lineAt(offset int) int {
	wasUnreadable := t.data != "" && strings.Trim(t.data, "\x00") == ""
	switch {
	case wasUnreadable:
		return 0
	case t.version == 9:
		return t.lineByStarts(offset)
	case t.version == 10:
		return t.lineByRanges(offset)
	}
	return t.lineByLocations(offset)
}

// lineByStarts reads pairs of a step in the code, and the step in the source that follows it.
func (t lineTable) lineByStarts(offset int) int {
	line := t.first
	for i, start := 0, 0; i+1 < len(t.data); i += 2 {
		start += int(t.data[i])
		if start > offset {
			return line
		}
		line += int(int8(t.data[i+1]))
	}
	if len(t.data) >= longestTable { // so the rest is missing
		return 0
	}
	return line
}

// lineByRanges reads pairs of the length of some code, and the step in the source that leads to it.
func (t lineTable) lineByRanges(offset int) int {
	const noLine = -128
	line := t.first
	for i, end := 0, 0; i+1 < len(t.data); i += 2 {
		end += int(t.data[i])
		step := int(int8(t.data[i+1]))
		if step != noLine {
			line += step
		}
		if offset < end && step == noLine {
			return 0
		} else if offset < end {
			return line
		}
	}
	return 0
}

// The forms of a location. Those below formSameLine stay on the line too.
const (
	formSameLine  = 10
	formNoColumns = 13
	formLong      = 14
	formNone      = 15
)

// lineByLocations reads entries that start with a byte of the form 1ffffnnn: their form, and how many
// instructions they cover, less one. No other byte has its highest bit set.
func (t lineTable) lineByLocations(offset int) int {
	const (
		startsEntry     = 0x80
		instructionSize = 2
	)
	line, end := t.first, 0
	for i := range len(t.data) {
		head := t.data[i]
		if head&startsEntry == 0 {
			continue
		}
		form := int(head >> 3 & 0xf)
		switch {
		case form == formNoColumns || form == formLong:
			line += signedVarint(t.data[i+1:])
		case form > formSameLine && form < formNoColumns:
			line += form - formSameLine
		}
		end += instructionSize * int(head&7+1)
		if offset < end && form == formNone {
			return 0
		} else if offset < end {
			return line
		}
	}
	return 0
}

// signedVarint reads groups of six bits, the lowest first. The number's lowest bit is its sign.
func signedVarint(data string) int {
	const (
		more       = 0x40
		mostGroups = 6
	)
	number := 0
	for i := range min(len(data), mostGroups) {
		number |= int(data[i]&(more-1)) << (6 * i)
		if data[i]&more == 0 {
			break
		}
	}
	if number&1 != 0 {
		return -(number >> 1)
	}
	return number >> 1
}
