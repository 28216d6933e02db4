package compat

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/mrtrace/mrtrace/internal/cli"
	"github.com/mrtrace/mrtrace/test/testenv"
)

var (
	update     = flag.Bool("update", false, "rewrite the golden reports")
	binary     = flag.String("binary", "mrtrace", "take the reports from this `program`, not from the tree")
	newRelease = flag.String("release", "", "record the tree's API and names as a release with this `name`")
)

var traceFolder = filepath.Join(testenv.Root(), "fixtures", "traces")

// TestMain puts the tree's mrtrace on the PATH.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"mrtrace": func() { os.Exit(cli.Main()) }})
}

// traceNames lists the files of the recorded traces, without their folder.
func traceNames(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(traceFolder, "*.mrt"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no traces in %s: %v", traceFolder, err)
	}
	var names []string
	for _, path := range paths {
		names = append(names, filepath.Base(path))
	}
	return names
}

// mrtrace returns what a command prints. It runs among the traces, as reports can hold their paths.
func mrtrace(t *testing.T, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	command := exec.Command(*binary, args...)
	command.Dir = traceFolder
	command.Env = append(os.Environ(), "LC_ALL=C.UTF-8")
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, stderr.String())
	}
	return out
}

func parseProfile(t *testing.T, data []byte) *profile.Profile {
	t.Helper()
	parsed, err := profile.ParseData(data)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func writeFile(t *testing.T, path string, contents []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, contents, 0o666); err != nil {
		t.Fatal(err)
	}
}

// released returns one file of each release, by the release's name.
// With -release, it first records current as that file of the new release.
func released(t *testing.T, file, current string) map[string]string {
	t.Helper()
	const folder = "testdata/releases"
	if *newRelease != "" {
		path := filepath.Join(folder, *newRelease, file)
		if _, err := os.Stat(path); err == nil {
			t.Fatalf("%s exists, and a release is never recorded again", path)
		}
		writeFile(t, path, []byte(current))
	}
	paths, err := filepath.Glob(filepath.Join(folder, "*", file))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no release has %s: %v", file, err)
	}
	byRelease := map[string]string{}
	for _, path := range paths {
		contents, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		byRelease[filepath.Base(filepath.Dir(path))] = string(contents)
	}
	return byRelease
}
