package debuginfo

import "path"

// lineTable is a unit's part of .debug_line, once its program has run.
type lineTable struct {
	directories []pathEntry // the first is where the compiler ran
	files       []pathEntry
	rows        []row // by address
}

type pathEntry struct {
	name      value
	directory uint64 // its index, for a file
}

// row is the code of one line.
type row struct {
	span
	file, line uint32
}

func (u *unit) readLineTable() lineTable {
	start := u.root[atStmtList]
	if start.class == classAbsent {
		return lineTable{}
	}
	c := u.data.cursorAt(u.data.line, start.number)
	end, offsetSize := c.initialLength()
	e := encoding{version: c.version(), offsetSize: offsetSize}
	if e.version == 5 {
		c.skip(2) // address_size and segment_selector_size
	}
	headerLength := c.fixed(offsetSize)
	programStart := c.offset + headerLength
	program := readLineProgramHeader(c, e.version)

	var t lineTable
	if e.version == 5 {
		t.directories = readPaths(c, &e)
		t.files = readPaths(c, &e)
	} else {
		t.directories = readPathsBefore5(c, false)
		t.directories[0].name = u.root[atCompDir]
		t.files = readPathsBefore5(c, true)
	}
	t.rows = program.run(u.data.cursorAt(u.data.line, programStart), end)
	sortByAddress(t.rows)
	return t
}

// The columns of a list of paths that matter here.
const (
	lnctPath           = 0x1
	lnctDirectoryIndex = 0x2
)

// readPaths reads a list of directories or files, which starts by describing its columns.
func readPaths(c *cursor, e *encoding) []pathEntry {
	columns := make([]struct{ contentType, form uint64 }, c.byte())
	for i := range columns {
		columns[i].contentType = c.uleb128()
		columns[i].form = c.uleb128()
	}
	count := c.uleb128()
	require(count <= maxPaths, errLimit)
	paths := make([]pathEntry, count)
	for i := range paths {
		for _, column := range columns {
			v := c.value(column.form, e, 0)
			switch column.contentType {
			case lnctPath:
				paths[i].name = v
			case lnctDirectoryIndex:
				paths[i].directory = v.number
			}
		}
	}
	return paths
}

// readPathsBefore5 leaves the first entry empty, as those versions count from 1.
func readPathsBefore5(c *cursor, areFiles bool) []pathEntry {
	paths := make([]pathEntry, 1)
	for {
		name, isEnd := c.skipString()
		require(len(paths) <= maxPaths, errLimit)
		if isEnd {
			return paths
		}
		entry := pathEntry{name: name}
		if areFiles {
			entry.directory = c.uleb128()
			c.uleb128() // its time
			c.uleb128() // its size
		}
		paths = append(paths, entry)
	}
}

// fileName joins a file to its directory, and that to the one in which the compiler ran.
func (u *unit) fileName(index uint64) string {
	if index >= uint64(len(u.lines.files)) {
		return ""
	}
	file := u.lines.files[index]
	name := u.inDirectory(file.directory, u.stringOf(file.name))
	if file.directory != 0 {
		name = u.inDirectory(0, name)
	}
	return name
}

// inDirectory puts a directory in front of a name that is relative.
func (u *unit) inDirectory(index uint64, name string) string {
	if name == "" || path.IsAbs(name) || index >= uint64(len(u.lines.directories)) {
		return name
	}
	return path.Join(u.stringOf(u.lines.directories[index].name), name)
}
