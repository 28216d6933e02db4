package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/cli/doctor"
	"github.com/mrtrace/mrtrace/internal/cli/ps"
	"github.com/mrtrace/mrtrace/test/testenv"
)

const firstUser, secondUser = 65534, 65533

func commandOf(t *testing.T, user int, args ...string) *child {
	return command(t, append([]string{"setpriv", fmt.Sprint("--reuid=", user), fmt.Sprint("--regid=", user), "--clear-groups"}, args...)...)
}

// folderForAll is one in which every user may write.
func folderForAll(t *testing.T) string {
	folder := must(os.MkdirTemp("", "mrtrace-all-"))
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	must(0, os.Chmod(folder, 0o777))
	return folder
}

// tracerOf is `mrtrace run` or `attach` as firstUser.
func tracerOf(t *testing.T, binary, verb string, args ...string) *child {
	path := filepath.Join(folderForAll(t), "job.mrt")
	c := commandOf(t, firstUser, append([]string{binary, verb, "-o", path}, args...)...)
	c.trace = path
	return c
}

func TestWithoutPrivilege(t *testing.T) {
	script := `PMI_RANK=0 "$0" heap healthy 120 & PMI_RANK=1 "$0" heap faulty 120 &`
	if inGuest {
		script += ` PMI_RANK=2 "$1" duplicate faulty 120 &`
	}
	job := tracerOf(t, fixture("mrtrace"), "run", "--no-preload", "sh", "-c", script+" wait", fixture("host-shapes"), fixture("misuse"))
	job.run(0)
	r := job.report()
	for kind, rank := range map[string]int{"host": 1, "mr": 2} {
		if kind == "mr" && !inGuest {
			continue
		}
		f := findingOf(t, r, func(f analyzer.Finding) bool { return f.Kind == kind })
		if f.Verdict != analyzer.Leak || !slices.Equal(f.Ranks, []int{rank}) || kind == "mr" && !strings.Contains(f.Evidence, "of 64 KiB") {
			t.Errorf("got %+v", f)
		}
	}
	if slices.ContainsFunc(findings(r, analyzer.Undecided), func(f analyzer.Finding) bool { return slices.Contains(f.Ranks, 0) }) {
		t.Errorf("the healthy rank is named: %+v", r.Findings)
	}
	wantText(t, job.errors(), "no privilege", "Sampling the kernel's totals instead")
}

func TestAFewSamplesAreNoAllClear(t *testing.T) {
	for _, seconds := range []string{"0", "1"} {
		job := tracerOf(t, fixture("mrtrace"), "run", "--no-preload", "sleep", seconds)
		if job.run(0); job.report().Verdict != analyzer.Undecided {
			t.Errorf("after %s s, the verdict is %s", seconds, job.report().Verdict)
		}
	}
}

func TestFileCapabilities(t *testing.T) {
	testenv.Need(t, "setcap")
	command(t, "true") // which needs root, as the rest does
	binary, least := filepath.Join(folderForAll(t), "mrtrace"), strings.Split(doctor.LikelyCapabilities().String(), ",")
	must(0, os.WriteFile(binary, must(os.ReadFile(fixture("mrtrace"))), 0o755))
	grant := func(capabilities []string) {
		testenv.Output(t, "setcap", strings.Join(capabilities, ",")+"=ep", binary)
	}
	grant(least)
	t.Log("granted", least)
	wantText(t, command(t, binary, "doctor").run(0), "other users need "+strings.Join(least, ",")+", which was tried")

	job := tracerOf(t, binary, "run", "--require-probes", "sh", "-c", `grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/$$/status; exec "$0" buffers faulty 10 0`, fixture("misuse"))
	if out := job.run(0); strings.Count(out, "0000000000000000") != 4 {
		t.Errorf("the job has capabilities:\n%s", out)
	}
	if sites := job.sites(); len(sites) != 1 || sites[0].Acquired.Count != 10 || sites[0].Stack[len(sites[0].Stack)-1].Function != "_start" {
		t.Errorf("got %+v", sites)
	}

	own := commandOf(t, firstUser, fixture("misuse"), "duplicate", "faulty", "10000").start()
	other := commandOf(t, secondUser, "cat").start()
	eventually(t, "the second user's process", func() bool { return statusField(other.Process.Pid, "Name") == "cat" })
	attachToOwn := func() *child {
		return tracerOf(t, binary, "attach", "--require-probes", "--duration", "1s", "-p", fmt.Sprint(own.Process.Pid))
	}
	tracer := attachToOwn()
	if tracer.run(0); regions(t, tracer.report(), own.Process.Pid).Acquired == 0 {
		t.Error("attach saw no call")
	}
	refused := tracerOf(t, binary, "attach", "--duration", "1s", "-p", fmt.Sprint(other.Process.Pid))
	refused.run(1)
	wantText(t, refused.errors(), "another user's")

	// Even with rights to every file, it has only the caller's.
	grant(append(slices.Clone(least), "cap_dac_override"))
	private := filepath.Join(t.TempDir(), "root.mrt")
	must(0, os.WriteFile(private, must(os.ReadFile(job.trace)), 0o600))
	for code, args := range map[int][]string{1: {"report", private}, 125: {"run", "-o", private + ".new", "true"}} {
		denied := commandOf(t, firstUser, append([]string{binary}, args...)...)
		denied.run(code)
		wantText(t, denied.errors(), "permission denied")
	}

	for i, capability := range least {
		grant(append(slices.Delete(slices.Clone(least), i, i+1), "cap_chown"))
		// Only the memlock limit of a usual login shows the need of cap_sys_resource.
		tracer := attachToOwn()
		tracer = command(t, append([]string{"prlimit", "--memlock=65536"}, tracer.Args...)...).start()
		if _ = tracer.Wait(); tracer.ProcessState.Success() {
			t.Errorf("%s is not needed", capability)
		}
	}
}

func TestPS(t *testing.T) {
	job := commandOf(t, firstUser, "prlimit", "--memlock=1048576", fixture("misuse"), "busy-domain", "faulty", "10000").with("PMI_RANK=7").start()
	want := ps.Process{PID: job.Process.Pid, Command: "misuse", MemlockHeadroom: 1 << 20}
	if inGuest {
		want.Regions, want.PinnedBytes, want.MemlockHeadroom = 4, 4*64<<10, 1<<20-4*64<<10
	}
	eventually(t, "its line", func() bool {
		var list struct{ Processes []ps.Process }
		must(0, json.Unmarshal([]byte(commandOf(t, firstUser, fixture("mrtrace"), "ps", "--format", "json").run(0)), &list))
		return slices.ContainsFunc(list.Processes, func(p ps.Process) bool {
			return p.PID == want.PID && p.Command == want.Command && p.Rank != nil && *p.Rank == 7 &&
				p.Regions == want.Regions && p.PinnedBytes == want.PinnedBytes && p.MemlockHeadroom == want.MemlockHeadroom
		})
	})
	wantText(t, commandOf(t, firstUser, fixture("mrtrace"), "ps", "-p", fmt.Sprint(want.PID)).run(0), "MEMLOCK LEFT", "nobody", "misuse")
}

func TestDoctor(t *testing.T) {
	wantText(t, command(t, fixture("mrtrace"), "doctor").run(0), "self-test traced a shell", "with whole stacks")
	wantText(t, commandOf(t, firstUser, fixture("mrtrace"), "doctor").run(1), "fix: use sudo", "setcap cap_", "sampled a shell")
}
