package e2e

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

// execBench is a folder in which a job runs with and without mrtrace. The job's programs say in the file "log" whether
// they have the library, so that its streams can be compared.
type execBench struct {
	t      *testing.T
	folder string // the working directory
	tmp    string // TMPDIR
}

type execOutcome struct {
	stdout, stderr, log string
	code                int
}

func newExecBench(t *testing.T) *execBench {
	bench := &execBench{t: t, folder: folderForAll(t), tmp: folderForAll(t)}
	must(0, os.Chmod(bench.tmp, os.ModeSticky|0o777))
	bench.prepare("install -m 666 /dev/null log; install -m 666 /dev/null errors")
	return bench
}

// execBuilders are for the commands of prepare.
const execBuilders = `
build() { cc -pthread "$SOURCES/starts.c" -o "$@" -ldl; }
build_bare() { cc -nostdlib -pie -fPIE "$SOURCES/bare.c" -o program -Xlinker -I"$@"; }
build_for_old_glibc() {
	for name in ld-2.17.so libc.so.6 libdl.so.2 libpthread.so.0; do cp "$SYSROOT/lib64/$name" .; done
	cp "$CONDA/lib/libgcc_s.so.1" . # for pthread_cancel; this machine's needs a later glibc
	build "$1" --sysroot="$SYSROOT" -B"$SYSROOT/usr/lib64" -Wl,-I"$PWD/ld-2.17.so",-rpath,"$PWD",--disable-new-dtags
}
script() { printf '%s\nexec %s "$@"\n' "$1" "$STARTS"; }
`

var needsConda = regexp.MustCompile(`SYSROOT|CONDA|old_glibc`)

// prepare runs shell commands in the folder.
func (b *execBench) prepare(commands string) {
	b.t.Helper()
	shell := b.command([]string{"sh", "-ec", "umask 022\n" + execBuilders + commands})
	shell.with("SOURCES=" + filepath.Join(testenv.Root(), "fixtures", "workloads"))
	if needsConda.MatchString(commands) {
		shell.with("SYSROOT=" + testenv.Sysroot(b.t, testenv.OldestSysroot))
		shell.with("CONDA=" + testenv.Conda(b.t, "openmpi5"))
	}
	shell.run(0)
}

func (b *execBench) command(args []string) *child {
	c := command(b.t, args...)
	c.Dir = b.folder
	c.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.folder, "TMPDIR=" + b.tmp, "STARTS=" + fixture("starts")}
	return c
}

func (b *execBench) tracer() []string {
	return []string{fixture("mrtrace"), "run", "-o", b.folder + "/", "--"}
}

// keepingErrors sends a job's standard error to the file "errors", apart from mrtrace's.
func keepingErrors(job []string) []string {
	return append([]string{"sh", "-c", `exec "$@" 2>errors`, "sh"}, job...)
}

// take returns what is in a file, and empties it.
func (b *execBench) take(name string) string {
	path := filepath.Join(b.folder, name)
	text := must(os.ReadFile(path))
	must(0, os.Truncate(path, 0))
	return string(text)
}

var differsEachRun = regexp.MustCompile(`0x[0-9a-f]+|\d+ is pid \d+`)

func (b *execBench) run(args []string) execOutcome {
	b.t.Helper()
	c := b.command(args).start()
	_ = c.stdin.Close()
	stdout := string(must(io.ReadAll(c.stdout)))
	_ = c.Wait()
	return execOutcome{differsEachRun.ReplaceAllString(stdout, "..."), c.errors(), b.take("log"), c.ProcessState.ExitCode()}
}

// compare runs a job alone and under mrtrace, each after the same prefix. Both must succeed, with the same streams. It
// returns what the traced job logged.
func (b *execBench) compare(prefix, job []string) (log string) {
	b.t.Helper()
	alone := b.run(slices.Concat(prefix, keepingErrors(job)))
	errorsAlone := b.take("errors")
	traced := b.run(slices.Concat(prefix, b.tracer(), keepingErrors(job)))
	errorsTraced := b.take("errors")
	if alone.code != 0 || traced.code != 0 || traced.stdout != alone.stdout || errorsTraced != errorsAlone {
		b.t.Errorf("alone, it ended with %d:\n%s%s\ntraced, with %d:\n%s%s",
			alone.code, alone.stdout, errorsAlone, traced.code, traced.stdout, errorsTraced)
	}
	return traced.log
}

// libraries returns the copies of the library in TMPDIR.
func (b *execBench) libraries() []string {
	return must(filepath.Glob(filepath.Join(b.tmp, ".mrtrace-*", "libmrtrace.so")))
}

// wantLogged checks which programs had the library and which ran without, in any order.
func wantLogged(t *testing.T, log, loaded, absent string) {
	t.Helper()
	var want []string
	for state, labels := range map[string]string{"loaded": loaded, "absent": absent} {
		for label := range strings.FieldsSeq(labels) {
			want = append(want, label+" "+state+"\n")
		}
	}
	slices.Sort(want)
	if got := slices.Sorted(strings.Lines(log)); !slices.Equal(got, want) {
		t.Errorf("the programs logged\n%q, want\n%q", got, want)
	}
}
