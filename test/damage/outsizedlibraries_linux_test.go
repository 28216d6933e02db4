package damage

import (
	"bytes"
	"compress/zlib"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

// These are parts of what reading.String says.
const (
	withLines   = "lines=true"
	onlyNoLines = "probes=true names=true lines=false stacks=true"
	noStacks    = "stacks=false"
	refused     = "beyond the limit"
)

const fourGiB = 4 << 30

func outsizedLibraries(t *testing.T) []outsized {
	libraries, _ := buildLibraries(t, `$CC -g`)
	library := libraries[0]
	return slices.Concat(
		outsizedHeaders(library),
		outsizedSymbols(library),
		outsizedCompression(library),
		outsizedLineTables(library),
		outsizedCode(t))
}

func encode(values ...any) (encoded []byte) {
	for _, value := range values {
		encoded = must(binary.Append(encoded, binary.LittleEndian, value))
	}
	return encoded
}

func outsizedHeaders(library []byte) []outsized {
	const (
		segmentCountAt = 0x38 // e_phnum
		sectionCountAt = 0x3c // e_shnum; if it is 0, the count is the first section's size
	)
	manySections := withHeader(library, "", func(s *elf.Section64) { s.Size = 1 << 26 })
	clear(manySections[sectionCountAt:][:2])
	manySegments := slices.Clone(library)
	copy(manySegments[segmentCountAt:], "\xff\xff")
	hugeNames := withHeader(library, ".shstrtab", func(s *elf.Section64) { s.Size = fourGiB })
	huge := func(section string) []byte { return withSectionAtEnd(library, section, fourGiB) }
	return []outsized{
		{"67 million sections", manySections, fourGiB, refused},
		{"65,535 segments", manySegments, 4 << 20, refused},
		{"4 GiB of exported symbols", huge(".dynsym"), fourGiB, refused},
		{"4 GiB of other symbols", huge(".symtab"), fourGiB, withLines},
		{"4 GiB of section names", hugeNames, fourGiB, withLines},
		{"4 GiB of relocations", huge(".rela.dyn"), fourGiB, withLines},
		{"4 GiB of debug data", huge(".debug_info"), fourGiB, onlyNoLines},
	}
}

func outsizedSymbols(library []byte) []outsized {
	// withCopies has 65,536 functions with the name that starts at the second byte of the names.
	withCopies := func(names []byte, address, size uint64) []byte {
		function := elf.Sym64{Name: 1, Info: byte(elf.STT_FUNC), Shndx: 1, Value: address, Size: size}
		named := withSection(library, ".strtab", names)
		return withSection(named, ".symtab", bytes.Repeat(encode(function), 1<<16))
	}
	longNames := withCopies(repeat("n", 1<<20), codeOf(library)[0], 1<<20)
	probed := withCopies([]byte("\x00ibv_dereg_mr\x00"), 0, 0)
	return []outsized{
		{"symbols that share a long name", longNames, 0, withLines},
		{"many copies of a probed function", withSectionAtEnd(probed, ".dynsym", 0), 0, refused},
	}
}

// gibibyteOfZeros returns them as a zlib stream.
func gibibyteOfZeros() []byte {
	const zlibHeaderSize = 2
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	must(w.Write(make([]byte, 1<<20)))
	_ = w.Flush() // after which the same blocks can follow again
	packed.Write(bytes.Repeat(packed.Bytes()[zlibHeaderSize:], 1023))
	return packed.Bytes()
}

func outsizedCompression(library []byte) []outsized {
	const section = ".debug_info"
	flagged := withHeader(library, section, func(s *elf.Section64) { s.Flags |= uint64(elf.SHF_COMPRESSED) })
	compressed := func(method elf.CompressionType, size uint64, packed []byte) []byte {
		header := encode(elf.Chdr64{Type: uint32(method), Size: size})
		return withSection(flagged, section, append(header, packed...))
	}
	zeros := gibibyteOfZeros()
	wideWindow := []byte("\x28\xb5\x2f\xfd\x00\x98\x02\x00\x10\x00")
	return []outsized{
		{"a compressed section of 1 TiB", compressed(elf.COMPRESS_ZLIB, 1<<40, zeros), 0, onlyNoLines},
		{"one that does unpack into 1 GiB", compressed(elf.COMPRESS_ZLIB, 1<<30, zeros), 0, onlyNoLines},
		{"a Zstandard window of 512 MiB", compressed(elf.COMPRESS_ZSTD, 1<<30, wideWindow), 0, onlyNoLines},
	}
}

func outsizedLineTables(library []byte) []outsized {
	withTable := func(parts ...[]byte) []byte {
		table := slices.Concat(parts...)
		return withSection(library, ".debug_line", append(encode(uint32(len(table))), table...))
	}
	// These are DWARF 5.
	const (
		headerUpToFolders = "\x05\x00\x08\x00\x00\x00\x00\x00\x01\x01\x01\x00\x01\x01\x00"
		wholeHeader       = "\x05\x00\x08\x00\x0a\x00\x00\x00\x01\x01\x01\x01\x01\x01\x00\x00\x00\x00"
		setAddress        = "\x00\x09\x02"
		addRow            = "\x02" // a special opcode
	)
	manyFolders := withTable([]byte(headerUpToFolders), protowire.AppendVarint(nil, 1<<35))
	manyLines := withTable([]byte(wholeHeader+setAddress), encode(codeOf(library)[0]), repeat(addRow, 16<<20))
	return []outsized{
		{"2^35 source folders", manyFolders, 0, onlyNoLines},
		{"16 million lines", manyLines, 0, onlyNoLines},
	}
}

// buildWithFunction adds a probed function that starts with some assembly.
// It comes last in the library, which is where the child looks.
func buildWithFunction(start string) string {
	return fmt.Sprintf(`cat >more.s <<'END'
	.text; .globl cuMemFree_v2; .type cuMemFree_v2, @function
	cuMemFree_v2: .cfi_startproc
	%s
	.fill 20, 1, 0x90; ret
	.cfi_endproc; .size cuMemFree_v2, . - cuMemFree_v2
END
	$CC -g -fno-reorder-functions -Wa,--noexecstack more.s`, start)
}

func outsizedCode(t *testing.T) []outsized {
	libraries, _ := buildLibraries(t,
		buildWithFunction(`r = 17; .rept 20000; .cfi_undefined r; r = r + 1; .endr
			.rept 20000; .cfi_remember_state; .endr`),
		buildWithFunction(`.cfi_escape 0x0f, 7, 0x9e, 0x80, 0x80, 0x80, 0x80, 0x80, 1`),
		buildWithFunction(`.rept 15000; push %rdi; .endr`),
	)
	return []outsized{
		{"unwind rules that remember and remember", libraries[0], 0, noStacks},
		{"an unwind expression with a value of 32 GiB", libraries[1], 0, noStacks},
		{"a probed function that pushes and pushes", libraries[2], 0, "probes=true"},
	}
}
