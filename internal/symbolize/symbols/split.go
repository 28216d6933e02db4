package symbols

import (
	"path/filepath"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// splitFiles opens the files of a module's split DWARF, each once. Their reader checks that they are of its build.
type splitFiles struct {
	modulePath string
	roots      []string
	byPath     map[string]*openFile // nil for one that is missing
}

func (s *splitFiles) findPackage() *elffile.File { return s.find(s.modulePath + ".dwp") }

// findObject also looks beside the module, for a build that has been moved.
func (s *splitFiles) findObject(path string) *elffile.File {
	folder := filepath.Dir(s.modulePath)
	if !filepath.IsAbs(path) {
		path = filepath.Join(folder, path)
	}
	if file := s.find(path); file != nil {
		return file
	}
	return s.find(filepath.Join(folder, filepath.Base(path)))
}

func (s *splitFiles) find(path string) *elffile.File {
	file, wasTried := s.byPath[path]
	if !wasTried {
		file = search(s.roots, []string{path}, func(*openFile) bool { return true })
		if s.byPath == nil {
			s.byPath = map[string]*openFile{}
		}
		s.byPath[path] = file
	}
	if file == nil {
		return nil
	}
	return file.File
}

func (s *splitFiles) close() {
	for _, file := range s.byPath {
		if file != nil {
			file.close()
		}
	}
	s.byPath = nil
}
