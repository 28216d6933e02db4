package cli

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/mrtrace/mrtrace/test/testenv"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"mrtrace": func() { os.Exit(Main()) }})
}

// TestScripts covers what needs no privilege, on the recorded traces.
// A script that runs pprof starts with "[short] skip", as the go command may have to build that first.
func TestScripts(t *testing.T) {
	var pprof string
	if !testing.Short() {
		pprof = strings.TrimSpace(testenv.Output(t, "go", "tool", "-n", "pprof"))
	}
	traces := os.DirFS(filepath.Join(testenv.Root(), "fixtures", "traces"))
	testscript.Run(t, testscript.Params{
		Dir:           "testdata",
		UpdateScripts: *update,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PPROF", pprof)
			return os.CopyFS(filepath.Join(env.WorkDir, "traces"), traces)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}

// exits CODE COMMAND... checks an exact exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if exit, ok := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...)); ok {
		code = exit.ExitCode()
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// invoke runs the mrtrace that TestMain has put on the path.
func invoke(t *testing.T, wantCode int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, messages strings.Builder
	command := exec.Command("mrtrace", args...)
	command.Stdout = &out
	command.Stderr = &messages
	if err := command.Run(); command.ProcessState.ExitCode() != wantCode {
		t.Fatalf("%s: %v, want exit code %d\n%s", command, err, wantCode, messages.String())
	}
	return out.String(), messages.String()
}

func wantWords(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("missing %q in:\n%s", part, text)
		}
	}
}

func wantSame[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
