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

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/mrtrace/mrtrace/test/testenv"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"mrtrace": func() { os.Exit(Main()) }})
}

// TestScripts covers what needs no privilege, on the recorded traces.
func TestScripts(t *testing.T) {
	pprof := strings.TrimSpace(testenv.Output(t, "go", "tool", "-n", "pprof"))
	testscript.Run(t, testscript.Params{
		Dir:           "testdata",
		UpdateScripts: *update,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PPROF", pprof)
			return os.CopyFS(filepath.Join(env.WorkDir, "traces"), os.DirFS(filepath.Join(testenv.Root(), "fixtures", "traces")))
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
