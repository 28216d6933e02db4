package elffile

import (
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
)

// BuildID returns the GNU build ID in hexadecimal, or "".
func (f *File) BuildID() string {
	if s := f.Section(".note.gnu.build-id"); s != nil {
		if id := f.buildIDAt(s.Off, s.Size); id != "" {
			return id
		}
	}
	const maxSegments = 64
	for _, segment := range f.Segments[:min(len(f.Segments), maxSegments)] {
		if elf.ProgType(segment.Type) != elf.PT_NOTE {
			continue
		}
		if id := f.buildIDAt(segment.Off, segment.Filesz); id != "" {
			return id
		}
	}
	return ""
}

// buildIDAt searches a list of notes. Each is an Elf64_Nhdr, a name and a descriptor.
func (f *File) buildIDAt(offset, size uint64) string {
	const (
		maxNotesSize = 4 << 10
		headerSize   = 12
		ntGNUBuildID = 3
	)
	notes, _ := f.readAt(offset, min(size, maxNotesSize))
	for len(notes) >= headerSize {
		nameSize := int(binary.LittleEndian.Uint32(notes))
		descriptorSize := int(binary.LittleEndian.Uint32(notes[4:]))
		noteType := binary.LittleEndian.Uint32(notes[8:])

		descriptor := headerSize + alignTo4(nameSize)
		end := descriptor + descriptorSize
		if end > len(notes) {
			break
		}
		if noteType == ntGNUBuildID && string(notes[headerSize:descriptor]) == "GNU\x00" {
			return hex.EncodeToString(notes[descriptor:end])
		}
		notes = notes[min(alignTo4(end), len(notes)):]
	}
	return ""
}

func alignTo4(n int) int { return (n + 3) &^ 3 }
