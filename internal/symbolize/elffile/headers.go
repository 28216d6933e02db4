package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// The limits on what a file may declare. docs/trace-format.md lists them.
const (
	maxHeaders     = 1 << 14 // of segments, and of sections
	maxSymbols     = 4 << 20 // in one table
	maxDefinitions = 512     // of the functions that are asked for
	maxRead        = 32 << 20
	maxUnpacked    = 16 << 30 // of a section
	// MaxName is where a name is cut.
	MaxName = 4 << 10
)

// ErrLimit marks a file that declares more than mrtrace reads.
var ErrLimit = errors.New("beyond the limit")

func checkLimit(what string, declared, limit uint64) error {
	if declared > limit {
		return fmt.Errorf("it declares %d %s, which is %w of %d", declared, what, ErrLimit, limit)
	}
	return nil
}

// Section is a section's header.
type Section struct {
	Name string
	elf.Section64
}

func (s *Section) is(kind elf.SectionType) bool { return elf.SectionType(s.Type) == kind }

// New parses the headers. The file keeps reading from contents.
//
// It does not use elf.NewFile, which copies each name and so needs gigabytes for a file of megabytes.
func New(contents io.ReaderAt) (*File, error) {
	start := make([]byte, binary.Size(elf.Header64{}))
	n, err := contents.ReadAt(start, 0)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case !bytes.HasPrefix(start, []byte(elf.ELFMAG)):
		return nil, ErrForeign
	case n < len(start):
		return nil, errCut
	}
	var header elf.Header64
	_, _ = binary.Decode(start, binary.LittleEndian, &header)
	if elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Machine(header.Machine) != machine {
		return nil, ErrForeign
	}
	f := &File{Entry: header.Entry, contents: contents}
	if f.Segments, err = readHeaders[elf.Prog64](f, "segments", header.Phoff, uint64(header.Phnum), header.Phentsize); err != nil {
		return nil, err
	}
	if err := f.readSections(&header); err != nil {
		return nil, err
	}
	return f, nil
}

func readHeaders[T any](f *File, what string, offset, count uint64, size uint16) ([]T, error) {
	if err := checkLimit(what, count, maxHeaders); err != nil || count == 0 {
		return nil, err
	} else if int(size) != binary.Size(new(T)) {
		return nil, fmt.Errorf("the headers of its %s have the wrong size", what)
	}
	data, err := f.readAt(offset, count*uint64(size))
	if err != nil {
		return nil, err
	}
	headers := make([]T, count)
	_, err = binary.Decode(data, binary.LittleEndian, headers)
	return headers, err
}

func (f *File) readSections(header *elf.Header64) error {
	count := uint64(header.Shnum)
	if count == 0 && header.Shoff != 0 { // a large number is kept in the first header
		first, err := readHeaders[elf.Section64](f, "sections", header.Shoff, 1, header.Shentsize)
		if err != nil {
			return err
		}
		count = first[0].Size
	}
	headers, err := readHeaders[elf.Section64](f, "sections", header.Shoff, count, header.Shentsize)
	if len(headers) == 0 {
		return err
	} else if int(header.Shstrndx) >= len(headers) {
		return errors.New("its sections have no names")
	}
	const longestName, mostNames = 64, 1 << 20 // those that matter are short
	names, err := f.readAt(headers[header.Shstrndx].Off, min(headers[header.Shstrndx].Size, mostNames))
	for _, h := range headers {
		name := names[min(int(h.Name), len(names)):]
		f.Sections = append(f.Sections, Section{string(untilNull(name[:min(len(name), longestName)])), h})
	}
	return err
}

func untilNull(data []byte) []byte {
	text, _, _ := bytes.Cut(data, []byte{0})
	return text
}
