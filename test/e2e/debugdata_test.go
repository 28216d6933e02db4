package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// How far the lines get before the detach depends on the machine. What is asked here holds either way.
func TestLargeDebugDataKeepsEventsAndNames(t *testing.T) {
	const units = 48 // enough for the detach to stop waiting
	testenv.Need(t, "gcc", "objcopy")
	folder := t.TempDir()
	library := filepath.Join(folder, "libbloated.so")
	testenv.Output(t, filepath.Join(testenv.Root(), "fixtures", "bloat"), folder, fmt.Sprint(units))
	testenv.Output(t, "objcopy", "--compress-debug-sections=zlib", library)

	job := command(t, filepath.Join(folder, "bloated"), library).start()
	job.send("load 1\n")
	job.line()
	tracer := attach(job)
	job.send("calls 3\n")
	job.line()
	if r := tracer.detach(); r.LostEvents != 0 || regions(t, r, job.Process.Pid).Released != 3*units {
		t.Errorf("got %+v", r)
	}

	inUnit, inMain := marked(t, "register_in_unit", "bloated.c", "registers in a unit"), marked(t, "main", "bloated.c", "calls the bloated library")
	wasWarned := strings.Contains(tracer.errors(), "--debug-dir")
	for _, folders := range [][]string{nil, {folder}} {
		a := analyzer.New(analyzer.Options{DebugDirs: folders})
		if err := a.Add("trace", bytes.NewReader(must(os.ReadFile(tracer.trace)))); err != nil {
			t.Fatal(err)
		}
		var acquired int64
		for _, site := range a.Report().Sites {
			if site.Kind != "mr" {
				continue
			}
			acquired += site.Acquired.Count
			got := frameAt(site.Stack, 1)
			if mayLackLines := wasWarned && folders == nil; got != inUnit && (!mayLackLines || got != "register_in_unit :0") || frameAt(site.Stack, 3) != inMain {
				t.Errorf("with the folders %q, a stack is %+v", folders, site.Stack)
			}
		}
		if acquired != 3*units {
			t.Errorf("the sites have %d registrations", acquired)
		}
	}
}
