package symbols

import (
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mrtrace/mrtrace/internal/elffile"
)

// Folders finds files of code and debug data by build ID, whatever their names. It is not safe for concurrent use.
type Folders struct {
	roots  []string
	paths  map[string][]string
	tables map[string]*Table
}

// NewFolders reads nothing until it is asked.
func NewFolders(roots []string) *Folders { return &Folders{roots: roots, tables: map[string]*Table{}} }

func (f *Folders) index() {
	f.paths = map[string][]string{}
	for _, root := range f.roots {
		_ = filepath.WalkDir(root+string(filepath.Separator), func(path string, _ fs.DirEntry, _ error) error {
			if file := search([]string{""}, []string{path}, func(d *debugFile) bool { return d.BuildID() != "" }); file != nil {
				if id := file.BuildID(); hasDebugInfo(file.File) {
					f.paths[id] = append([]string{path}, f.paths[id]...)
				} else {
					f.paths[id] = append(f.paths[id], path)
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
	} else if f.paths == nil {
		f.index()
	}
	if table, known := f.tables[buildID]; known || len(f.paths[buildID]) == 0 {
		return table
	}
	defer func() { f.tables[buildID] = table }()
	contents, err := os.Open(f.paths[buildID][0])
	if err != nil {
		return nil
	}
	defer contents.Close()
	if file, err := elffile.New(contents); err == nil {
		table = Open(file, contents.Name(), append([]string{""}, f.roots...))
	}
	return table
}
