package launch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// runFlag has the test binary do what `mrtrace run` does, less the tracing.
const runFlag = "-run-as-mrtrace"

// Go runs init on the first thread, which the launcher needs.
func init() {
	switch {
	case os.Args[0] == Name:
		_ = Main(os.Args[1:])
		os.Exit(ExitOwnFailure)
	case os.Args[0] == WitnessName:
		_ = WitnessMain(nil)
		os.Exit(0)
	case len(os.Args) > 2 && os.Args[1] == runFlag:
		code, err := runJob(os.Args[2:])
		if failure, ok := errors.AsType[*Failure](err); ok {
			fmt.Fprintln(os.Stderr, failure)
			code = failure.Code
		}
		os.Exit(code)
	}
}

func runJob(command []string) (int, error) {
	job, err := Prepare(command, nil)
	if err != nil {
		return ExitOwnFailure, err
	}
	stop := job.Relay().Witness()
	defer stop()
	job.Start()
	return job.Wait()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func launched(command ...string) []string {
	return append([]string{must(os.Executable()), runFlag}, command...)
}

func commandOf(args []string) *exec.Cmd { return exec.Command(args[0], args[1:]...) }

// The truth is the same command, started by the same shell with no launcher.
func TestTheJobInheritsWhatItWouldHave(t *testing.T) {
	const setUp = `ulimit -Sn 100; exec 7</dev/null; exec "$@"`
	output := func(command []string) string {
		shell := commandOf(append([]string{"sh", "-c", setUp, "sh"}, command...))
		shell.Env = []string{"PATH=" + os.Getenv("PATH"), "GODEBUG=theirs=1"}
		return string(must(shell.Output()))
	}
	for _, command := range [][]string{
		{"env"},
		{"ls", "/proc/self/fd"},
		{"cat", "/proc/self/limits"},
	} {
		if got, want := output(launched(command...)), output(command); got != want {
			t.Errorf("%s gives\n%s\nand with no launcher\n%s", command, got, want)
		}
	}
}

func TestAnIgnoredSignalStaysIgnored(t *testing.T) {
	// Go leaves an ignored SIGHUP alone, so this holds in a test binary, which has no symbols.
	const setUp = `trap "" HUP; exec "$@"`
	command := []string{"grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"}
	output := func(command []string) string {
		return string(must(commandOf(append([]string{"sh", "-c", setUp, "sh"}, command...)).Output()))
	}
	if got, want := output(launched(command...)), output(command); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

// The codes are those of env(1) and the shell.
func TestExitCodes(t *testing.T) {
	folder := t.TempDir()
	for name, contents := range map[string]string{
		"bare-script":     "exit 7\n",
		"bad-interpreter": "#!/no/such/shell\n",
		"garbage":         "\x00\x01\x02",
	} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(contents), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(filepath.Join(folder, "data"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		command []string
		code    int
		message string
	}{
		{[]string{"sh", "-c", "exit 3"}, 3, ""},
		{[]string{"sh", "-c", "kill -KILL $$"}, 137, ""},
		{[]string{"bare-script"}, 7, ""},
		{[]string{"no-such-command"}, 127, "not found"},
		{[]string{"bad-interpreter"}, 127, "#! line"},
		{[]string{"garbage"}, 126, "exec format error"},
		{[]string{"data"}, 126, "permission denied"},
		{[]string{folder}, 126, "is a directory"},
	} {
		run := commandOf(launched(c.command...))
		run.Env = []string{"PATH=" + folder + ":" + os.Getenv("PATH")}
		output, _ := run.CombinedOutput()
		if code := run.ProcessState.ExitCode(); code != c.code || !strings.Contains(string(output), c.message) {
			t.Errorf("%s: got %d, %q; want %d, %q", c.command, code, output, c.code, c.message)
		}
	}
}

func TestASignalToMrtraceAloneReachesTheJob(t *testing.T) {
	run := commandOf(launched("sh", "-c", "echo ready; read line"))
	input := must(run.StdinPipe())
	defer input.Close()
	output := bufio.NewReader(must(run.StdoutPipe()))
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	must(output.ReadString('\n'))
	_ = run.Process.Signal(unix.SIGTERM)
	_ = run.Wait()
	if code := run.ProcessState.ExitCode(); code != 143 {
		t.Errorf("mrtrace ended with %v", run.ProcessState)
	}
}

func TestASignalThatTheJobHasHadIsNotPassedOn(t *testing.T) {
	for _, c := range []struct {
		name       string
		reportAges []time.Duration
		ownGroup   bool
		signals    int // that mrtrace gets
		isPassed   bool
	}{
		{name: "only to mrtrace", signals: 1, isPassed: true},
		{name: "to the group", reportAges: []time.Duration{-time.Hour}, signals: 1},
		{name: "to the group, then to mrtrace", reportAges: []time.Duration{-time.Hour}, signals: 2, isPassed: true},
		{name: "to the group long ago", reportAges: []time.Duration{time.Hour}, signals: 1, isPassed: true},
		{name: "to a group it left", reportAges: []time.Duration{-time.Hour}, ownGroup: true, signals: 1, isPassed: true},
	} {
		job := exec.Command("cat")
		job.SysProcAttr = &syscall.SysProcAttr{Setpgid: c.ownGroup}
		input := must(job.StdinPipe())
		if err := job.Start(); err != nil {
			t.Fatal(err)
		}
		r := newRelay(&Job{process: job.Process})
		r.SetWitnessed(true)
		for _, age := range c.reportAges { // one from the future stays fresh, however slow the test is
			r.reports[unix.SIGTERM] = append(r.reports[unix.SIGTERM], time.Now().Add(-age))
		}
		for range c.signals {
			r.pass(unix.SIGTERM)
		}
		_ = input.Close()
		if err := job.Wait(); (err != nil) != c.isPassed {
			t.Errorf("%s: the job ended with %v", c.name, err)
		}
	}
}

type panickingReader struct{}

func (panickingReader) Read([]byte) (int, error) { panic("planted") }

func TestAPanicInTheRelayBecomesAnError(t *testing.T) {
	for name, fault := range map[string]func(*Relay){
		"passing a signal": func(r *Relay) { r.pass(unix.SIGTERM) }, // to a nil job
		"taking reports":   func(r *Relay) { r.takeReports(panickingReader{}) },
	} {
		r := newRelay(nil)
		r.takeReports(io.MultiReader())
		if err := r.Err(); err != nil {
			t.Errorf("before %s: %v", name, err)
		}
		fault(r)
		if r.Err() == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func TestLookupUser(t *testing.T) {
	for text, want := range map[string][2]int{"root": {0, 0}, "0": {0, 0}, "root:5": {0, 5}, "54321:6": {54321, 6}} {
		if u, err := LookupUser(text); err != nil || [2]int{u.UID, u.GID} != want {
			t.Errorf("%s: got %+v, %v", text, u, err)
		}
	}
	for _, text := range []string{"", "no-such-user", "54321", "54321:", "-1:0", "0:-1"} {
		if u, err := LookupUser(text); err == nil {
			t.Errorf("%q: got %+v", text, u)
		}
	}
}

func TestOnlyWhatSudoChangedIsPutBack(t *testing.T) {
	rootHome := must(user.LookupId("0")).HomeDir
	u := &User{name: "ada", home: "/home/ada"}
	got := u.environment([]string{"USER=root", "LOGNAME=bob", "HOME=" + rootHome, "HOME=/scratch", "OWNER=root"})
	if want := []string{"USER=ada", "LOGNAME=bob", "HOME=/home/ada", "HOME=/scratch", "OWNER=root"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
