package unwind

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/frame"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// Table is the call frame information of one file. It is not safe for concurrent use.
type Table struct {
	file  *elffile.File
	index searchTable
	rows  map[uint64]parsedRow // by each address that was asked for

	unindexed       frame.FrameDescriptionEntries
	unindexedIsRead bool
}

type parsedRow struct {
	row *row
	err error
}

// NewTable reads only the file's index; a row is parsed when it is first needed. The file must stay open.
func NewTable(file *elffile.File) *Table {
	return &Table{file: file, index: readSearchTable(file), rows: map[uint64]parsedRow{}}
}

// rowAt returns errNoInfo for an address that has no row, and another error if that is damaged.
func (t *Table) rowAt(address uint64) (*row, error) {
	parsed, known := t.rows[address]
	if !known {
		parsed.row, parsed.err = t.parseRow(address)
		t.rows[address] = parsed
	}
	return parsed.row, parsed.err
}

func (t *Table) parseRow(address uint64) (_ *row, err error) {
	defer recoverAsError(&err)
	fde, err := t.fdeOf(address)
	if errors.Is(err, errNoInfo) && t.isEntryCode(address) {
		return &row{}, nil // the loader's start-up code has no caller, and often no rules
	}
	if err != nil {
		return nil, err
	}
	context, err := establishFrame(*fde, address)
	if err != nil {
		return nil, err
	}
	r := &row{cfa: context.CFA, isSignalFrame: strings.Contains(fde.CIE.Augmentation, "S")}
	for number := range r.rules {
		r.rules[number] = context.Regs[uint64(number)]
	}
	if _, hasRule := context.Regs[returnRegister]; hasLinkRegister && !hasRule {
		r.rules[returnRegister].Rule = frame.RuleSameVal
	}
	return r, nil
}

// establishFrame has Delve work out a row.
func establishFrame(fde frame.FrameDescriptionEntry, address uint64) (_ *frame.FrameContext, err error) {
	common := *fde.CIE
	fde.CIE = &common
	remembered := 0
	if common.InitialInstructions, err = prepare(common.InitialInstructions, &remembered); err != nil {
		return nil, err
	}
	if fde.Instructions, err = prepare(fde.Instructions, &remembered); err != nil {
		return nil, err
	}
	return fde.EstablishFrame(address)
}

// FunctionAt returns the extent of the function, or the cold part of one, that an address is in. It returns zeros if
// the file does not say.
func (t *Table) FunctionAt(address uint64) (start, end uint64) {
	fde, err := t.fdeOf(address)
	if err != nil {
		return 0, 0
	}
	return fde.Begin(), fde.End()
}

func (t *Table) fdeOf(address uint64) (fde *frame.FrameDescriptionEntry, err error) {
	defer recoverAsError(&err)
	fde, err = t.indexedFDE(address)
	if errors.Is(err, errNoInfo) {
		return t.unindexedFDE(address)
	}
	return fde, err
}

func (t *Table) isEntryCode(address uint64) bool {
	return t.file.Entry != 0 && address-t.file.Entry < entryCodeSize
}

// A CIE or an FDE starts with its length. An FDE then has the distance from there back to its CIE.
const (
	lengthSize       = 4
	ciePointerOffset = lengthSize
	ciePointerSize   = 4
)

// indexedFDE hands the parser one FDE and its CIE, as the whole section of
// a large library would take long enough to lose events.
func (t *Table) indexedFDE(address uint64) (*frame.FrameDescriptionEntry, error) {
	fdeAddress, found := t.index.nearestFDE(address)
	if !found {
		return nil, errNoInfo
	}
	fde, err := t.readEntry(fdeAddress)
	if err != nil {
		return nil, err
	}
	ciePointer := fde[ciePointerOffset:]
	cie, err := t.readEntry(fdeAddress + ciePointerOffset - uint64(binary.LittleEndian.Uint32(ciePointer)))
	if err != nil {
		return nil, err
	}

	// The CIE moves to just before the FDE. That keeps its address, since the pointers in it are relative.
	binary.LittleEndian.PutUint32(ciePointer, uint32(len(cie)+ciePointerOffset))
	entries, err := frame.Parse(slices.Concat(cie, fde), binary.LittleEndian, 0, wordSize, fdeAddress-uint64(len(cie)))
	if err != nil {
		return nil, err
	}
	if len(entries) != 1 || !entries[0].Cover(address) {
		return nil, errNoInfo
	}
	return entries[0], nil
}

// readEntry returns a CIE or an FDE, with its length.
func (t *Table) readEntry(address uint64) ([]byte, error) {
	data, err := t.file.Read(address, lengthSize)
	if err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint32(data)
	if length < ciePointerSize || length > maxEntrySize {
		return nil, errors.New("an unwind entry has an impossible length")
	}
	return t.file.Read(address, lengthSize+uint64(length))
}

// unindexedFDE serves static programs, which have no index, and code that
// was built with rules for debuggers only.
func (t *Table) unindexedFDE(address uint64) (*frame.FrameDescriptionEntry, error) {
	if !t.unindexedIsRead {
		t.unindexedIsRead = true // first, so that sections that make the parser panic are read once
		t.unindexed = t.readUnindexed()
	}
	fde, err := t.unindexed.FDEForPC(address)
	if err != nil {
		return nil, errNoInfo
	}
	return fde, nil
}

func (t *Table) readUnindexed() frame.FrameDescriptionEntries {
	debugFrame := t.parseSection(".debug_frame", 0)
	var ehFrame frame.FrameDescriptionEntries
	if section := t.file.Section(".eh_frame"); section != nil && t.index.entries == nil {
		ehFrame = t.parseSection(section.Name, section.Addr)
	}
	return debugFrame.Append(ehFrame) // which also sorts
}

// parseSection takes the address of .eh_frame, or 0 for the format of .debug_frame.
func (t *Table) parseSection(name string, address uint64) frame.FrameDescriptionEntries {
	if contents, err := t.file.Open(name); err != nil || contents.Size > maxUnindexedSize {
		return nil
	}
	entries, _ := frame.Parse(t.file.SectionData(name), binary.LittleEndian, 0, wordSize, address)
	return entries
}
