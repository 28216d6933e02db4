package code

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/mrtrace/mrtrace/internal/host/proc"
)

// prefixMarkers are what conda, Spack, EasyBuild and venv leave at the top of a tree that they install into.
var prefixMarkers = []string{"conda-meta", ".spack", "easybuild", "pyvenv.cfg"}

// prefixes says of each folder that was asked about whether it is the top of a package manager's tree.
type prefixes map[string]bool

// has reports whether a file is among the libraries of such a tree, wherever that is.
func (p prefixes) has(task proc.Task, path string) bool {
	for folder := filepath.Dir(path); folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		if name := filepath.Base(folder); (name == "lib" || name == "lib64") && p.isPrefix(task, filepath.Dir(folder)) {
			return true
		}
	}
	return false
}

func (p prefixes) isPrefix(task proc.Task, folder string) bool {
	isPrefix, isKnown := p[folder]
	if !isKnown {
		// The task may have ended, and then mostly had the same files as this process.
		root := task.Root()
		if _, err := os.Stat(root); err != nil {
			root = "/"
		}
		isPrefix = slices.ContainsFunc(prefixMarkers, func(marker string) bool {
			_, err := os.Lstat(filepath.Join(root, folder, marker))
			return err == nil
		})
		p[folder] = isPrefix
	}
	return isPrefix
}
