package unwind

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
	"sort"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/frame"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// Table gives the unwind rules of one file. It is not safe for concurrent use.
type Table struct {
	file      *elffile.File
	index     []byte // .eh_frame_hdr's sorted pairs of offsets: function, FDE
	indexBase uint64
	unindexed frame.FrameDescriptionEntries
	parsed    bool
	rules     map[uint64]lookup
}

type lookup struct {
	rule *rule
	err  error
}

// rule says how to get a caller's registers at one address.
type rule struct {
	cfa         frame.DWRule
	registers   [RegisterCount]frame.DWRule
	signalFrame bool
}

var errNoInfo = errors.New("no unwind information")

// NewTable reads only the file's index; a rule is parsed when it is first needed.
func NewTable(file *elffile.File) *Table {
	t := &Table{file: file, rules: map[uint64]lookup{}}
	// Version 1 with 4-byte relative entries, which is what every linker writes.
	const usualEncoding, headerSize = "\x01\x1b\x03\x3b", 12
	for _, p := range file.Segments {
		if elf.ProgType(p.Type) != elf.PT_GNU_EH_FRAME {
			continue
		}
		if data, err := file.Read(p.Vaddr, p.Filesz); err == nil && len(data) >= headerSize && string(data[:4]) == usualEncoding {
			count := min(int(binary.LittleEndian.Uint32(data[8:])), (len(data)-headerSize)/8)
			t.index, t.indexBase = data[headerSize:][:count*8], p.Vaddr
		}
		break
	}
	return t
}

func (t *Table) ruleAt(address uint64) (*rule, error) {
	found, known := t.rules[address]
	if !known {
		found.rule, found.err = t.parseRule(address)
		t.rules[address] = found
	}
	return found.rule, found.err
}

func (t *Table) parseRule(address uint64) (_ *rule, err error) {
	defer elffile.Survive(&err)
	fde, err := t.indexedEntry(address)
	if errors.Is(err, errNoInfo) {
		fde, err = t.unindexedEntry(address)
	}
	if errors.Is(err, errNoInfo) && address-t.file.Entry < entryCodeSize && t.file.Entry != 0 {
		return &rule{}, nil // the loader's start-up code has no caller, and often no rules
	} else if err != nil {
		return nil, err
	}
	if err := checkInstructions(fde.CIE.InitialInstructions, fde.Instructions); err != nil {
		return nil, err
	}
	row, err := fde.EstablishFrame(address)
	if err != nil {
		return nil, err
	}
	r := &rule{cfa: row.CFA}
	if strings.Contains(fde.CIE.Augmentation, "S") {
		r.signalFrame = true // a plain store, since the lab's emulator can get a SETcc to a fresh page wrong
	}
	for number := range r.registers {
		r.registers[number] = row.Regs[uint64(number)]
	}
	return r, nil
}

func (t *Table) indexWord(i int) uint64 {
	return t.indexBase + uint64(int32(binary.LittleEndian.Uint32(t.index[i*4:])))
}

// indexedEntry hands the parser one FDE and its CIE, as the whole section of
// a large library would take long enough to lose events.
func (t *Table) indexedEntry(address uint64) (*frame.FrameDescriptionEntry, error) {
	after := sort.Search(len(t.index)/8, func(i int) bool { return t.indexWord(2*i) > address })
	if after == 0 {
		return nil, errNoInfo
	}
	fdeAddress := t.indexWord(2*after - 1)
	fde, err := t.readEntry(fdeAddress)
	if err != nil {
		return nil, err
	}
	cie, err := t.readEntry(fdeAddress + 4 - uint64(binary.LittleEndian.Uint32(fde[4:])))
	if err != nil {
		return nil, err
	}
	binary.LittleEndian.PutUint32(fde[4:], uint32(len(cie)+4))
	// The FDE keeps its address, since the pointers in it are relative.
	entries, err := frame.Parse(slices.Concat(cie, fde), binary.LittleEndian, 0, wordSize, fdeAddress-uint64(len(cie)))
	if err != nil {
		return nil, err
	}
	if len(entries) != 1 || !entries[0].Cover(address) {
		return nil, errNoInfo
	}
	return entries[0], nil
}

func (t *Table) readEntry(address uint64) ([]byte, error) {
	length, err := t.file.Read(address, 4)
	if err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(length)
	if size < 4 || size > largestEntry {
		return nil, errors.New("an unwind entry has an impossible length")
	}
	return t.file.Read(address, 4+uint64(size))
}

// unindexedEntry serves static programs, which have no index, and code that
// was built with rules for debuggers only.
func (t *Table) unindexedEntry(address uint64) (*frame.FrameDescriptionEntry, error) {
	if !t.parsed {
		t.parsed = true
		entries := parseSection(t.file, ".debug_frame", 0)
		var more frame.FrameDescriptionEntries
		if section := t.file.Section(".eh_frame"); section != nil && t.index == nil {
			more = parseSection(t.file, section.Name, section.Addr)
		}
		t.unindexed = entries.Append(more) // which also sorts
	}
	fde, err := t.unindexed.FDEForPC(address)
	if err != nil {
		return nil, errNoInfo
	}
	return fde, nil
}

func parseSection(file *elffile.File, name string, address uint64) frame.FrameDescriptionEntries {
	if contents, err := file.Open(name); err != nil || contents.Size > largestUnindexed {
		return nil
	}
	entries, _ := frame.Parse(file.SectionData(name), binary.LittleEndian, 0, wordSize, address)
	return entries
}
