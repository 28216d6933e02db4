package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/mrtrace/mrtrace/test/testenv"
)

// workspace is the folders of one use of the suite.
type workspace struct {
	scratch string // has a working folder for each job
	built   string // has the programs
	traces  string // has what is scored
	mrtrace string
}

func newWorkspace(scratch string) (*workspace, error) {
	if err := os.Chmod(scratch, 0o755); err != nil { // some jobs run as nobody
		return nil, err
	}
	built, builtErr := folderOr(*keepBuilt, filepath.Join(scratch, "built"))
	traces, tracesErr := folderOr(*keep, filepath.Join(scratch, "traces"))
	w := &workspace{scratch: scratch, built: built, traces: traces, mrtrace: filepath.Join(scratch, "mrtrace")}
	return w, errors.Join(builtErr, tracesErr, copyFile(*mrtrace, w.mrtrace, 0o755))
}

// kept returns the path of one of the files that are kept of a case.
func (w *workspace) kept(c fieldCase, how way, extension string) string {
	return filepath.Join(w.traces, c.name+"."+string(how)+extension)
}

// prepare builds and fetches what a case needs, and fails if something is not there.
func (w *workspace) prepare(c fieldCase) error {
	for word := range strings.FieldsSeq(c.command) {
		target, isTarget := strings.CutPrefix(word, "./")
		if !isTarget {
			continue
		}
		build := exec.Command("make", "-s", "-C", fixturesFolder(), "OUT="+w.built, filepath.Join(w.built, target))
		output, err := build.CombinedOutput()
		if err != nil {
			firstLine, _, _ := strings.Cut(string(output), "\n")
			return fmt.Errorf("building %s: %w: %s", target, err, firstLine)
		}
	}
	words, err := w.expand(c.command+" "+c.environment, 0)
	if err != nil {
		return err
	}
	for _, word := range words {
		// The loader would go on without a preloaded library, and the case would be another one.
		path := strings.TrimPrefix(word, "LD_PRELOAD=")
		_, err := os.Stat(path)
		if filepath.IsAbs(path) && err != nil {
			return fmt.Errorf("%s is not installed", path)
		}
	}
	return nil
}

// expand turns a case's command or environment into words.
func (w *workspace) expand(text string, seconds int) ([]string, error) {
	var failure error
	valueOf := func(name string) string {
		if name == "seconds" {
			return strconv.Itoa(seconds)
		}
		prefix, err := testenv.FetchConda(name)
		if prefix == "" {
			failure = errors.Join(fmt.Errorf("`lab/fetch-conda %s` fails, or there is no micromamba", name), err)
		}
		return prefix
	}
	words := strings.Fields(text)
	for i, word := range words {
		words[i] = os.Expand(word, valueOf)
		if strings.HasPrefix(word, "./") {
			words[i] = filepath.Join(w.built, word)
		}
	}
	return words, failure
}

func copyFile(from, to string, mode os.FileMode) error {
	// A child that is forked while this process writes a program would keep it from being run.
	output, err := exec.Command("install", "-m", fmt.Sprintf("%o", mode), from, to).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(string(output)))
	}
	return nil
}
