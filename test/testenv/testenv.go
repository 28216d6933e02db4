// Package testenv gives tests the things that they need from outside Go.
package testenv

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// Root is the top of the source tree.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Skip leaves a test out and says why. In CI, that is a failure.
func Skip(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI may leave nothing out: %s", why)
	}
	t.Skipf("LEFT OUT %s: %s", t.Name(), why)
}

// Need skips a test unless the programs are installed.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Skip(t, program+" is not installed; `make test` installs it")
		}
	}
}

// Output runs a command that must succeed, and returns what it printed.
func Output(t testing.TB, name string, args ...string) string {
	t.Helper()
	command := exec.Command(name, args...)
	var stderr strings.Builder
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, stderr.String())
	}
	return string(out)
}

var prefixes sync.Map

// FetchConda returns the prefix of one of the lab's conda-forge environments,
// or "" if that would need micromamba and there is none.
func FetchConda(name string) (string, error) {
	const noMicromamba = 3
	fetch, _ := prefixes.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		command := exec.Command(filepath.Join(Root(), "lab", "fetch-conda"), name)
		command.Stderr = os.Stderr
		out, err := command.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == noMicromamba {
			return "", nil
		}
		return strings.TrimSpace(string(out)), err
	}))
	return fetch.(func() (string, error))()
}

// Conda is FetchConda for a test that can't do without.
func Conda(t testing.TB, name string) string {
	t.Helper()
	prefix, err := FetchConda(name)
	if err != nil {
		t.Fatalf("fetching %s: %v", name, err)
	} else if prefix == "" {
		Skip(t, name+" comes from conda-forge, and micromamba is not installed")
	}
	return prefix
}
