package symbols

import (
	"io/fs"
	"path/filepath"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// Folders finds files of code and debug data by build ID, whatever their names. It is not safe for concurrent use.
type Folders struct {
	roots  []string
	best   map[string]candidate
	tables map[string]*Table
}

// NewFolders reads nothing until it is asked.
func NewFolders(roots []string) *Folders { return &Folders{roots: roots, tables: map[string]*Table{}} }

// candidate is the best file so far for one build.
type candidate struct {
	path  string
	worth int
}

// worth ranks the copies of a build: lines, then all functions' names, then only the exported ones.
func worth(file *elffile.File) int {
	if hasDebugInfo(file) {
		return 3
	} else if file.Section(".symtab") != nil {
		return 2
	}
	return 1
}

func (f *Folders) index() {
	f.best = map[string]candidate{}
	for _, root := range f.roots {
		_ = filepath.WalkDir(root+string(filepath.Separator), func(path string, _ fs.DirEntry, _ error) error {
			if file := search([]string{""}, []string{path}, func(d *debugFile) bool { return d.BuildID() != "" }); file != nil {
				if id, found := file.BuildID(), (candidate{path, worth(file.File)}); found.worth > f.best[id].worth {
					f.best[id] = found
				}
				file.close()
			}
			return nil
		})
	}
}

// Table returns the symbols of a build, or nil.
func (f *Folders) Table(buildID string) (table *Table) {
	if len(f.roots) == 0 || buildID == "" {
		return nil
	} else if f.best == nil {
		f.index()
	}
	if table, known := f.tables[buildID]; known || f.best[buildID].path == "" {
		return table
	}
	// The file stays open until the table is garbage.
	if file := search([]string{""}, []string{f.best[buildID].path}, func(*debugFile) bool { return true }); file != nil {
		table = Open(file.File, file.path, append([]string{""}, f.roots...))
	}
	f.tables[buildID] = table
	return table
}
