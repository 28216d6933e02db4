package elffile

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"strings"
)

// Section is a section's header.
type Section struct {
	Name string
	elf.Section64
}

func (s *Section) hasType(t elf.SectionType) bool { return elf.SectionType(s.Type) == t }

// findSection passes over the sections that have no contents, as a separate debug file has many.
func (f *File) findSection(fits func(*Section) bool) *Section {
	for i := range f.Sections {
		if s := &f.Sections[i]; fits(s) && !s.hasType(elf.SHT_NOBITS) {
			return s
		}
	}
	return nil
}

// Section returns the section with a name, or nil unless the file has its contents.
func (f *File) Section(name string) *Section {
	return f.findSection(func(s *Section) bool { return s.Name == name })
}

func (f *File) sectionOfType(t elf.SectionType) *Section {
	return f.findSection(func(s *Section) bool { return s.hasType(t) })
}

// SectionData returns a section's contents, decompressed, or nil if they are missing, damaged or beyond the limit.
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

// Open returns a section's contents, decompressed if need be. They are empty if there is no such section.
func (f *File) Open(name string) (*Contents, error) {
	s := f.Section(name)
	if s == nil {
		return f.openZdebug(name)
	}
	if elf.SectionFlag(s.Flags)&elf.SHF_COMPRESSED == 0 {
		if err := checkLimit("bytes in "+name, s.Size, maxSectionSize); err != nil {
			return nil, err
		}
		return &Contents{Size: s.Size, source: f.reader(s.Off, s.Size)}, nil
	}
	var header elf.Chdr64
	if err := binary.Read(f.reader(s.Off, s.Size), binary.LittleEndian, &header); err != nil {
		return nil, errTruncated
	}
	return f.decompress(s, uint64(binary.Size(header)), elf.CompressionType(header.Type), header.Size)
}

// openZdebug opens .zdebug_x for .debug_x, which is how older toolchains compress.
func (f *File) openZdebug(name string) (*Contents, error) {
	s := f.Section(strings.Replace(name, ".debug_", ".zdebug_", 1))
	if s == nil {
		return &Contents{}, nil
	}
	var header struct {
		Magic [4]byte
		Size  uint64
	}
	if err := binary.Read(f.reader(s.Off, s.Size), binary.BigEndian, &header); err != nil {
		return nil, errTruncated
	}
	return f.decompress(s, uint64(binary.Size(header)), elf.COMPRESS_ZLIB, header.Size)
}

// decompress takes the size of the contents once they are decompressed.
func (f *File) decompress(s *Section, headerSize uint64, method elf.CompressionType, size uint64) (*Contents, error) {
	if err := checkLimit("bytes in "+s.Name, size, maxSectionSize); err != nil {
		return nil, err
	}
	if method != elf.COMPRESS_ZLIB && method != elf.COMPRESS_ZSTD {
		return nil, errors.New(s.Name + " is compressed in an unknown way")
	}
	compressed := f.reader(s.Off+headerSize, s.Size-headerSize)
	return &Contents{Size: size, source: newDecompressor(compressed, method, int64(size))}, nil
}
