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

	"github.com/mrtrace/mrtrace/internal/trace"
)

func field(number protowire.Number, contents ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(contents...))
}

func repeat(text string, count int) []byte { return bytes.Repeat([]byte(text), count) }

func outsizedTraces() []outsized {
	const (
		events, device, symbol, stack, process, totals = 2, 3, 6, 7, 8, 16
		batch, largestBlock, beyond                    = 1 << 14, 16 << 20, "the limit"
	)
	definitions := []trace.Record{&trace.Header{Probed: trace.Kinds()}, &trace.Process{PID: 1}, &trace.Location{}}
	start := fileOf(definitions)
	// Each batch has a column of ones in its first event, and handles that count up.
	ones := append([]byte{2}, make([]byte, batch-1)...)
	count := protowire.AppendVarint([]byte{1 << 3}, batch)
	var objects []byte
	for i := range uint64(128) {
		handles := append(protowire.AppendVarint(nil, 2*i*batch), repeat("\x02", batch-1)...)
		objects = append(objects, field(events, count, field(2, make([]byte, batch)), field(3, make([]byte, batch)), field(5, ones), field(7, ones), field(8, ones), field(12, handles))...)
	}
	inlined := append(slices.Clone(definitions), &trace.Symbol{Location: 1, Lines: make([]trace.Line, trace.MaxLines)})
	for i := range trace.ID(8) {
		inlined = append(inlined, &trace.Stack{Locations: slices.Repeat([]trace.ID{1}, 8000+int(i))},
			&trace.Event{Process: 1, Op: trace.OpAcquire, Kind: trace.KindMR, Handle: uint64(i), Stack: i + 1})
	}
	return []outsized{
		{"a stored size of 4 GiB", append(slices.Clone(start), repeat("\xff", 4)...), 4 << 30, beyond},
		{"an unpacked size of 2 GiB", appendBlock(start, nil, 1<<31-1), 0, beyond},
		{"a block that unpacks into more than it declares", appendBlock(start, bytes.Repeat(packer.EncodeAll(make([]byte, 1<<20), nil), 4096), 1), 0, "does not unpack"},
		{"millions of processes", appendRecords(start, bytes.Repeat(field(process), largestBlock/2)), 0, beyond},
		{"millions of objects", appendRecords(start, objects), 0, beyond},
		{"a batch of 2^40 events", appendRecords(start, field(events, protowire.AppendVarint([]byte{1 << 3}, 1<<40))), 0, "is damaged"},
		{"a long list", appendRecords(start, field(totals, bytes.Repeat(field(16), 1<<19))), 0, beyond},
		{"a long stack", appendRecords(start, field(stack, repeat("\x08\x01", 1<<16))), 0, beyond},
		{"many inlined calls", appendRecords(start, field(symbol, bytes.Repeat(field(2), 1<<16))), 0, beyond},
		{"a long text", appendRecords(start, field(device, field(1, make([]byte, 1<<20)))), 0, beyond},
		{"long stacks of many inlined calls", fileOf(inlined), 0, "is incomplete"},
	}
}

func encode(values ...any) (encoded []byte) {
	for _, value := range values {
		encoded = must(binary.Append(encoded, binary.LittleEndian, value))
	}
	return encoded
}

// withLength starts a DWARF unit or table.
func withLength(parts ...[]byte) []byte {
	return slices.Concat(encode(uint32(len(slices.Concat(parts...)))), slices.Concat(parts...))
}

func outsizedLibraries(t *testing.T) []outsized {
	// The function comes last in the library, which is where the child looks.
	assembled := func(body string) string {
		return fmt.Sprintf(`printf '%%b' '.text; .globl cuMemFree_v2; .type cuMemFree_v2, @function; cuMemFree_v2: .cfi_startproc\n%s
			.fill 20, 1, 0x90; ret; .cfi_endproc; .size cuMemFree_v2, . - cuMemFree_v2\n' >more.s; $CC -g -fno-reorder-functions -Wa,--noexecstack more.s`, body)
	}
	libraries, _ := buildLibraries(t, `$CC -g`,
		assembled(`r = 17; .rept 20000; .cfi_undefined r; r = r + 1; .endr; .rept 20000; .cfi_remember_state; .endr`),
		assembled(`.cfi_escape 0x0f, 7, 0x9e, 0x80, 0x80, 0x80, 0x80, 0x80, 1`),
		assembled(`.rept 15000; push %rdi; .endr`),
	)
	library := libraries[0]
	code := codeOf(library)
	sized := func(library []byte, name string, size uint64) []byte {
		return withHeader(library, name, func(s *elf.Section64) { s.Off, s.Size = uint64(len(library)), size })
	}
	compressed := func(name string, method elf.CompressionType, size uint64, packed []byte) []byte {
		flagged := withHeader(library, name, func(s *elf.Section64) { s.Flags |= uint64(elf.SHF_COMPRESSED) })
		return withSection(flagged, name, append(encode(elf.Chdr64{Type: uint32(method), Size: size}), packed...))
	}
	var zeros bytes.Buffer
	w := zlib.NewWriter(&zeros)
	must(w.Write(make([]byte, 1<<20)))
	_ = w.Flush() // after which the same blocks can follow again
	zeros.Write(bytes.Repeat(zeros.Bytes()[2:], 1023))

	manySections := withHeader(library, "", func(s *elf.Section64) { s.Size = 1 << 26 })
	clear(manySections[0x3c:][:2])
	manySegments := slices.Clone(library)
	copy(manySegments[0x38:], "\xff\xff")
	longNames := withSection(withSection(library, ".strtab", repeat("n", 1<<20)), ".symtab",
		bytes.Repeat(encode(elf.Sym64{Name: 1, Info: byte(elf.STT_FUNC), Shndx: 1, Value: code[0], Size: 1 << 20}), 1<<16))
	copies := withSection(withSection(library, ".strtab", []byte("\x00ibv_dereg_mr\x00")), ".symtab",
		bytes.Repeat(encode(elf.Sym64{Name: 1, Info: byte(elf.STT_FUNC), Shndx: 1}), 1<<16))
	lineHeader := []byte("\x05\x00\x08\x00\x00\x00\x00\x00\x01\x01\x01\x00\x01\x01")
	const noLines, beyond = "probes=true names=true lines=false stacks=true", "beyond the limit"
	return []outsized{
		{"67 million sections", manySections, 4 << 30, beyond},
		{"65,535 segments", manySegments, 4 << 20, beyond},
		{"4 GiB of exported symbols", sized(library, ".dynsym", 4<<30), 4 << 30, beyond},
		{"4 GiB of other symbols", sized(library, ".symtab", 4<<30), 4 << 30, "lines=true"},
		{"4 GiB of section names", withHeader(library, ".shstrtab", func(s *elf.Section64) { s.Size = 4 << 30 }), 4 << 30, "lines=true"},
		{"4 GiB of relocations", sized(library, ".rela.dyn", 4<<30), 4 << 30, "lines=true"},
		{"4 GiB of debug data", sized(library, ".debug_info", 4<<30), 4 << 30, noLines},
		{"symbols that share a long name", longNames, 0, "lines=true"},
		{"many copies of a probed function", sized(copies, ".dynsym", 0), 0, beyond},
		{"a compressed section of 1 TiB", compressed(".debug_info", elf.COMPRESS_ZLIB, 1<<40, zeros.Bytes()), 0, noLines},
		{"one that does unpack into 1 GiB", compressed(".debug_info", elf.COMPRESS_ZLIB, 1<<30, zeros.Bytes()), 0, noLines},
		{"a Zstandard window of 512 MiB", compressed(".debug_info", elf.COMPRESS_ZSTD, 1<<30, []byte("\x28\xb5\x2f\xfd\x00\x98\x02\x00\x10\x00")), 0, noLines},
		{"2^35 source folders", withSection(library, ".debug_line", withLength(lineHeader, protowire.AppendVarint([]byte{0}, 1<<35))), 0, noLines},
		{"16 million lines", withSection(library, ".debug_line", withLength(
			[]byte("\x05\x00\x08\x00\x0a\x00\x00\x00\x01\x01\x01\x01\x01\x01\x00\x00\x00\x00"), []byte("\x00\x09\x02"), encode(code[0]), repeat("\x02", 16<<20))), 0, noLines},
		{"unwind rules that remember and remember", libraries[1], 0, "stacks=false"},
		{"an unwind expression with a value of 32 GiB", libraries[2], 0, "stacks=false"},
		{"a probed function that pushes and pushes", libraries[3], 0, "probes=true"},
	}
}
