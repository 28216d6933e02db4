package symbols

import (
	"io/fs"
	"path/filepath"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// Folders finds files of code and debug data by build ID, whatever their names. It is not safe for concurrent use.
type Folders struct {
	roots  []string
	best   map[string]candidate // by build ID; nil until the folders have been walked
	tables map[string]*Table    // by build ID
}

// NewFolders reads nothing until it is asked. It then reads the headers of every file below the roots.
func NewFolders(roots []string) *Folders { return &Folders{roots: roots, tables: map[string]*Table{}} }

// candidate is one copy of a build.
type candidate struct {
	path   string
	detail detail
}

// detail ranks the copies of a build by what they can name.
type detail int

const (
	exportedFunctions detail = iota + 1
	allFunctions
	sourceLines
)

func detailOf(file *elffile.File) detail {
	switch {
	case hasDebugInfo(file):
		return sourceLines
	case hasAllSymbols(file):
		return allFunctions
	}
	return exportedFunctions
}

// Table returns the symbols of a build, or nil if no folder has it. Its files stay open until it is garbage.
func (f *Folders) Table(buildID string) *Table {
	if len(f.roots) == 0 || buildID == "" {
		return nil
	}
	if f.best == nil {
		f.walk()
	}
	best, found := f.best[buildID]
	if !found {
		return nil
	}
	table, isOpen := f.tables[buildID]
	if !isOpen {
		table = f.open(best.path)
		f.tables[buildID] = table
	}
	return table
}

func (f *Folders) open(path string) *Table {
	file := openELF("", path)
	if file == nil {
		return nil
	}
	return Open(file.File, path, append([]string{""}, f.roots...))
}

func (f *Folders) walk() {
	f.best = map[string]candidate{}
	for _, root := range f.roots {
		// With the separator, a root that is a link is followed.
		_ = filepath.WalkDir(root+string(filepath.Separator), func(path string, _ fs.DirEntry, _ error) error {
			f.consider(path)
			return nil
		})
	}
}

func (f *Folders) consider(path string) {
	file := openELF("", path)
	if file == nil {
		return
	}
	defer file.close()
	id := file.BuildID()
	found := candidate{path: path, detail: detailOf(file.File)}
	if id != "" && found.detail > f.best[id].detail {
		f.best[id] = found
	}
}
