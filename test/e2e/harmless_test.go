package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestJobInheritsEverythingAsItWas(t *testing.T) {
	const show = `ls /proc/$$/fd; cat /proc/$$/limits - /dev/fd/9; umask; pwd; tr '\0' '\n' </proc/$$/environ`
	setup := []string{
		"sh", "-c", `ulimit -S -n 77; ulimit -l 64; umask 027; exec "$@" 9</proc/version`, "sh",
		"env", "--ignore-signal=PIPE,USR1,HUP,TERM,QUIT", "--block-signal=INT,USR2,CHLD,URG",
	}
	for _, job := range [][]string{{"sh", "-c", show}, {"grep", "-E", "^(Sig(Blk|Ign|Pnd)|Cap|NoNewPrivs|Seccomp)", "/proc/self/status"}} {
		var outputs []string
		for _, wrapper := range [][]string{nil, {fixture("mrtrace"), "run", "-o", t.TempDir(), "--"}} {
			c := command(t, slices.Concat(setup, wrapper, job)...).start()
			if job[0] == "sh" {
				c.send("standard input\n")
			}
			outputs = append(outputs, c.finish(0))
		}
		if outputs[0] != outputs[1] {
			t.Errorf("alone:\n%s\ntraced:\n%s", outputs[0], outputs[1])
		}
	}
}

func TestAClosedDescriptorReachesItsPeer(t *testing.T) {
	peer, theirs, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	job := traced(t, "sh", "-c", "exec 3>&- >&-; read line")
	job.ExtraFiles = []*os.File{theirs}
	job.start()
	_ = theirs.Close()
	_ = peer.SetReadDeadline(time.Now().Add(patience / 6))
	must(io.ReadAll(io.MultiReader(peer, job.stdout)))
	job.send("\n")
	job.finish(0)
}

func TestExitCodes(t *testing.T) {
	for script, want := range map[string]int{"exit 0": 0, "exit 7": 7, "exit 127": 127, "kill -SEGV $$": 139, "kill -KILL $$": 137} {
		job := traced(t, "--fail-on", "leak", "--", "sh", "-c", script)
		job.run(want)
		if r := job.report(); len(r.Warnings) > 0 {
			t.Errorf("%s: %q", script, r.Warnings)
		}
	}
}

func TestHoldsGoUnnoticed(t *testing.T) {
	for _, args := range [][]string{
		{fixture("bystander"), "undisturbed"},
		{fixture("bystander"), "ignored-signal"},
		{fixture("bystander"), "debug-children"},
		{fixture("bystander-asan"), "undisturbed", "2"}, // LeakSanitizer uses ptrace at exit
	} {
		t.Run(filepath.Base(args[0])+" "+args[1], func(t *testing.T) {
			wantText(t, traced(t, args...).withRealVerbs().run(0), "done")
		})
	}
}

// On arm64 the guardian needs the programs to repair a system call, so its own tests don't show that.
func testTheGuardianGoesUnnoticed(t *testing.T) {
	const script = `"$0" undisturbed 3 && "$0" ignored-signal && "$0" debug-children`
	if out := traced(t, "--no-preload", "sh", "-c", script, fixture("bystander")).run(0); strings.Count(out, "done") != 3 {
		t.Errorf("the job printed %q", out)
	}
}

func TestASignalArrivesOnce(t *testing.T) {
	for name, sign := range map[string]int{"to mrtrace": 1, "to the process group": -1, "to the group, with no holds": -1} {
		t.Run(name, func(t *testing.T) {
			job := traced(t, fmt.Sprint("--no-hold=", strings.Contains(name, "no holds")), fixture("bystander"), "count-interrupts").start()
			job.line()
			_ = syscall.Kill(sign*job.Process.Pid, syscall.SIGINT)
			if got := job.finish(0); got != "1 done\n" {
				t.Errorf("the job printed %q", got)
			}
		})
	}
}

func TestCtrlCEndsALoopAroundRun(t *testing.T) {
	const loop = `for i in 1 2; do "$@" sh -c 'echo $0; exec sleep 5' $i; done`
	for _, flag := range []string{"--no-probes", "--require-probes"} {
		shell := command(t, "bash", "-c", loop, "bash", fixture("mrtrace"), "run", flag, "-o", t.TempDir(), "--").start()
		shell.line()
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGINT)
		const bySignal = -1
		if rest := shell.finish(bySignal); rest != "" {
			t.Errorf("with %s the loop went on: %q", flag, rest)
		}
		wantText(t, shell.errors(), "Next: mrtrace report")
	}
}

func TestJobControl(t *testing.T) {
	job := traced(t, fixture("interactive")).start()
	job.send("a\n")
	pid := readTruth(job).pid
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	eventually(t, "the stop", func() bool { return strings.ToLower(state(pid)) == "t" })
	job.send("a\n")
	time.Sleep(300 * time.Millisecond)
	if now := strings.ToLower(state(pid)); now != "t" {
		t.Errorf("a stopped job is in state %q", now)
	}
	_ = syscall.Kill(pid, syscall.SIGCONT)
	tr := readTruth(job)
	job.finish(0)
	tr.check(t, job.report())
}

func TestSudoRunsTheJobAsTheUser(t *testing.T) {
	const nobody = 65534
	job := traced(t, "sh", "-c", "id -u; id -g; id -G; echo $USER").with("SUDO_UID=65534", "SUDO_GID=65534", "SUDO_USER=nobody", "USER=root")
	job.Dir = "/"
	if got := job.run(0); got != "65534\n65534\n65534\nnobody\n" {
		t.Errorf("the job printed %q", got)
	}
	info := must(os.Stat(job.trace))
	if owner := info.Sys().(*syscall.Stat_t); owner.Uid != nobody || owner.Gid != nobody || info.Mode() != 0o600 {
		t.Errorf("the trace belongs to %d:%d and has mode %v", owner.Uid, owner.Gid, info.Mode())
	}
}

func TestInsideAPidNamespace(t *testing.T) {
	testenv.Need(t, "unshare")
	path := filepath.Join(t.TempDir(), "job.mrt")
	job := command(t, "unshare", "--pid", "--fork", "--mount-proc", fixture("mrtrace"), "run", "-o", path, fixture("forks"))
	job.trace = path
	job.stdout = bufio.NewReader(strings.NewReader(job.run(0)))
	for range 4 {
		readTruth(job).check(t, job.report())
	}
}
