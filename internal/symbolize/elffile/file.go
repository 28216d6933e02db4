// Package elffile reads what mrtrace needs from executables and libraries.
// They belong to the traced user and may be damaged, or change while they are read.
// So nothing here panics, maps a file, or trusts a size.
package elffile

import (
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
)

// ErrForeign marks a file that is not ELF code for this architecture.
var ErrForeign = errors.New("not a 64-bit ELF file for this architecture")

var errCut = errors.New("it is shorter than its headers say")

// File is the headers of an ELF file. It is safe for concurrent use.
type File struct {
	Entry    uint64
	Segments []elf.Prog64
	Sections []Section
	contents io.ReaderAt
}

// Survive turns a parser's panic into an error. Defer it.
func Survive(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("damaged file: %v", cause)
	}
}

func (f *File) readAt(offset, size uint64) ([]byte, error) {
	if err := checkLimit("bytes to be read at once", size, maxRead); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(f.part(offset, size), data); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errCut
	} else if err != nil {
		return nil, err
	}
	return data, nil
}

func (f *File) part(offset, size uint64) *io.SectionReader {
	const beyondAnyFile = math.MaxInt64 / 2
	return io.NewSectionReader(f.contents, int64(min(offset, beyondAnyFile)), int64(min(size, beyondAnyFile)))
}

func isLoaded(p elf.Prog64) bool { return elf.ProgType(p.Type) == elf.PT_LOAD }

// Bias is what to add to the file's addresses in a mapping of its code.
func (f *File) Bias(start, length, offset uint64) (uint64, bool) {
	for _, p := range f.Segments {
		if isLoaded(p) && elf.ProgFlag(p.Flags)&elf.PF_X != 0 && p.Off < offset+length && offset < p.Off+p.Filesz {
			return start - offset + p.Off - p.Vaddr, true
		}
	}
	return 0, false
}

// locate returns where an address is stored, and how much of its segment follows.
func (f *File) locate(address uint64) (offset, left uint64) {
	for _, p := range f.Segments {
		if into := address - p.Vaddr; isLoaded(p) && into < p.Filesz {
			return p.Off + into, p.Filesz - into
		}
	}
	return 0, 0
}

// Offset is where an address is stored in the file.
func (f *File) Offset(address uint64) (uint64, bool) {
	offset, left := f.locate(address)
	return offset, left > 0
}

// Read returns size bytes at an address.
func (f *File) Read(address, size uint64) ([]byte, error) {
	offset, left := f.locate(address)
	if left == 0 || size > left {
		return nil, fmt.Errorf("the file has no %d bytes at %#x", size, address)
	}
	return f.readAt(offset, size)
}

// ReadSome returns up to size bytes at an address.
func (f *File) ReadSome(address, size uint64) []byte {
	offset, left := f.locate(address)
	data, _ := f.readAt(offset, min(size, left))
	return data
}

func (f *File) findSection(fits func(*Section) bool) *Section {
	for i := range f.Sections {
		if s := &f.Sections[i]; fits(s) && !s.is(elf.SHT_NOBITS) {
			return s
		}
	}
	return nil
}

// Section returns nil unless the file has the section's contents.
func (f *File) Section(name string) *Section {
	return f.findSection(func(s *Section) bool { return s.Name == name })
}

func (f *File) sectionOfType(kind elf.SectionType) *Section {
	return f.findSection(func(s *Section) bool { return s.is(kind) })
}

// SectionData returns a section's contents, or nil if they are missing, damaged or beyond the limit.
func (f *File) SectionData(name string) []byte {
	contents, err := f.Open(name)
	if err != nil || contents.Size == 0 || contents.Size > maxRead {
		return nil
	}
	data := make([]byte, contents.Size)
	if n, _ := contents.source.ReadAt(data, 0); n < len(data) {
		return nil
	}
	return data
}

// BuildID returns the GNU build ID in hexadecimal, or "".
func (f *File) BuildID() string {
	const largestNotes, mostSegments = 4 << 10, 64
	findAt := func(offset, size uint64) string {
		notes, _ := f.readAt(offset, min(size, largestNotes))
		return findBuildID(notes)
	}
	if s := f.Section(".note.gnu.build-id"); s != nil {
		if id := findAt(s.Off, s.Size); id != "" {
			return id
		}
	}
	for _, p := range f.Segments[:min(len(f.Segments), mostSegments)] {
		if elf.ProgType(p.Type) != elf.PT_NOTE {
			continue
		} else if id := findAt(p.Off, p.Filesz); id != "" {
			return id
		}
	}
	return ""
}

func findBuildID(notes []byte) string {
	const headerSize, buildIDType = 12, 3
	word := func(at int) int { return int(binary.LittleEndian.Uint32(notes[at:])) }
	for len(notes) >= headerSize {
		body := headerSize + (word(0)+3)&^3
		end := body + word(4)
		if end > len(notes) {
			break
		}
		if word(8) == buildIDType && string(notes[headerSize:body]) == "GNU\x00" {
			return hex.EncodeToString(notes[body:end])
		}
		notes = notes[min((end+3)&^3, len(notes)):]
	}
	return ""
}

// Soname returns the name that other files link to, or "".
func (f *File) Soname() string {
	const entrySize, mostEntries = 16, 1 << 12
	dynamic := f.sectionOfType(elf.SHT_DYNAMIC)
	if dynamic == nil {
		return ""
	}
	entries, _ := f.readAt(dynamic.Off, min(dynamic.Size/entrySize, mostEntries)*entrySize)
	for entry := range slices.Chunk(entries, entrySize) {
		if elf.DynTag(binary.LittleEndian.Uint64(entry)) == elf.DT_SONAME {
			return textAt(f.textsOf(dynamic), binary.LittleEndian.Uint32(entry[8:]))
		}
	}
	return ""
}
