//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
)

const (
	mib = 1 << 20
	// ranksOnNode is the size of a full node.
	ranksOnNode = 128
)

// bench is what a benchmark is given.
type bench struct {
	built                      string // the folder with mrtrace and the fixtures
	mpi, cuda, pytorch, memray string // conda-forge's, or ""
	scratch                    string // a folder that is empty when a benchmark starts
	children                   []*child
	missed                     int // targets
}

// run leaves no file and no child behind.
func (b *bench) run(measure benchmark) (err error) {
	b.scratch, err = os.MkdirTemp("", "mrtrace-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)
	defer b.killChildren()
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return measure(b)
}

func (b *bench) fixture(name string) string { return filepath.Join(b.built, name) }

// newPath is that of a file in a new folder.
func (b *bench) newPath(name string) string {
	return filepath.Join(must(os.MkdirTemp(b.scratch, "")), name)
}

// check ends a benchmark that has met an error.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

// must is check for a call that also has a result.
func must[T any](value T, err error) T {
	check(err)
	return value
}
