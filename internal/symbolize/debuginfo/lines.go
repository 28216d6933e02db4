package debuginfo

import "path"

// lineTable is the outcome of a unit's line program.
type lineTable struct {
	folders, files []pathEntry
	rows           []row
}

type pathEntry struct {
	name   value
	folder uint64
}

type row struct {
	span
	file, number uint32
}

// lineMachine is what a line program's header says about its operations.
type lineMachine struct {
	leastStep, lineBase, lineRange uint64
	operandCounts                  []byte // of the standard operations
}

func (u *unit) readLines() (t lineTable) {
	if u.root[lineProgram].class == absent {
		return t
	}
	c, e := u.data.cursorAt(u.data.linePrograms, u.root[lineProgram].number), u.encoding
	var end uint64
	end, e.offsetSize = c.extent()
	e.version = c.fixed(2)
	if need(2 <= e.version && e.version <= 5, errDamaged); e.version == 5 {
		c.skip(2) // the sizes of an address and a segment
	}
	headerSize := c.fixed(e.offsetSize)
	program := c.at + headerSize
	m := lineMachine{leastStep: c.fixed(1)}
	if e.version >= 4 {
		c.skip(1) // the operations in an instruction
	}
	c.skip(1) // whether rows are statements
	m.lineBase, m.lineRange, m.operandCounts = uint64(int8(c.byte())), c.fixed(1), make([]byte, c.byte())
	need(m.lineRange > 0 && len(m.operandCounts) > 0, errDamaged)
	for i := range m.operandCounts[1:] {
		m.operandCounts[1+i] = c.byte()
	}
	if e.version == 5 {
		t.folders, t.files = readPaths(c, &e), readPaths(c, &e)
	} else {
		t.folders, t.files = readOldPaths(c, false), readOldPaths(c, true)
		t.folders[0].name = u.root[buildFolder]
	}
	t.rows = m.run(u.data.cursorAt(c.in, program), end)
	sortByAddress(t.rows)
	return t
}

func readPaths(c *cursor, e *encoding) []pathEntry {
	const isName, isFolder = 1, 2
	columns := make([]struct{ meaning, form uint64 }, c.byte())
	for i := range columns {
		columns[i].meaning, columns[i].form = c.unsigned(), c.unsigned()
	}
	count := c.unsigned()
	need(count <= mostPaths, errLimit)
	paths := make([]pathEntry, count)
	for i := range paths {
		for _, column := range columns {
			switch v := c.value(column.form, e, 0); column.meaning {
			case isName:
				paths[i].name = v
			case isFolder:
				paths[i].folder = v.number
			}
		}
	}
	return paths
}

// readOldPaths is for the versions before 5, which count from 1.
func readOldPaths(c *cursor, areFiles bool) []pathEntry {
	for paths := make([]pathEntry, 1); ; {
		name, isLast := c.skipText()
		if need(len(paths) <= mostPaths, errLimit); isLast {
			return paths
		}
		entry := pathEntry{name: name}
		if areFiles {
			entry.folder, _, _ = c.unsigned(), c.unsigned(), c.unsigned() // its time and size
		}
		paths = append(paths, entry)
	}
}

// The operations, from section 7.22 of DWARF 5.
const (
	opExtended, opCopy, opAdvanceAddress, opAdvanceLine, opSetFile = 0, 1, 2, 3, 4
	opAddConstant, opAdvanceFixed, opLastSpecial                   = 8, 9, 255
	opEndSequence, opSetAddress                                    = 1, 2
)

func (m *lineMachine) run(c *cursor, end uint64) (rows []row) {
	first := row{file: 1, number: 1}
	state, previous, isFirst, kept := first, first, true, false
	emit := func() {
		last := len(rows) - 1
		switch previous.high = state.low; {
		case isFirst:
			kept = wasKept(state.low)
		case !kept || previous.high <= previous.low:
		case last >= 0 && rows[last].high == previous.low && rows[last].file == previous.file && rows[last].number == previous.number:
			rows[last].high = previous.high
		default:
			need(len(rows) < mostItems, errLimit)
			rows = append(rows, previous)
		}
		previous, isFirst = state, false
	}
	for firstSpecial := uint64(len(m.operandCounts)); c.at < end; {
		switch op := c.fixed(1); {
		case op >= firstSpecial:
			state.low += (op - firstSpecial) / m.lineRange * m.leastStep
			state.number += uint32(m.lineBase + (op-firstSpecial)%m.lineRange)
			emit()
		case op == opCopy:
			emit()
		case op == opAdvanceAddress:
			state.low += c.unsigned() * m.leastStep
		case op == opAdvanceLine:
			state.number += uint32(c.signed())
		case op == opSetFile:
			state.file = uint32(c.unsigned())
		case op == opAddConstant:
			state.low += (opLastSpecial - firstSpecial) / m.lineRange * m.leastStep
		case op == opAdvanceFixed:
			state.low += c.fixed(2)
		case op == opExtended:
			switch size, extended := c.unsigned()-1, c.byte(); {
			case extended == opEndSequence:
				emit()
				state, isFirst = first, true
			case extended == opSetAddress && size == 8:
				state.low = c.fixed(size)
			default:
				c.skip(size)
			}
		default:
			for range m.operandCounts[op] {
				c.unsigned()
			}
		}
	}
	return rows
}

// fileName joins a file to its folder, and that to the first folder, in which the compiler ran.
func (u *unit) fileName(index uint64) string {
	t := &u.lines
	if index >= uint64(len(t.files)) {
		return ""
	}
	name, folder := u.text(t.files[index].name), t.files[index].folder
	within := func(folder uint64) {
		if name != "" && !path.IsAbs(name) && folder < uint64(len(t.folders)) {
			name = path.Join(u.text(t.folders[folder].name), name)
		}
	}
	if within(folder); folder != 0 {
		within(0)
	}
	return name
}
