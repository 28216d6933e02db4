package selector

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/ledger"
)

// family is a child of the test, its child and its grandchild. Only the middle one has the name, and
// only the last lacks the job.
type family struct {
	name, job                 string
	child, middle, grandchild int
}

func startFamily(t *testing.T) family {
	t.Helper()
	f := family{name: "t" + rand.Text()[:10], job: rand.Text()}
	shell := filepath.Join(t.TempDir(), f.name)
	if err := os.Symlink("/bin/sh", shell); err != nil {
		t.Fatal(err)
	}
	// Each prints its pid once it has its name and environment. The last word keeps a shell from calling exec.
	child := exec.Command("/bin/sh", "-c", `echo $$; "$0" -c "$1" "$2"; :`,
		shell, `echo $$; env -u SLURM_JOB_ID sh -c "$0"; :`, `echo $$; read line`)
	child.Env = []string{"PATH=" + os.Getenv("PATH"), "SLURM_JOB_ID=" + f.job}
	input, _ := child.StdinPipe()
	output, _ := child.StdoutPipe()
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = input.Close()
		_ = child.Wait()
	})
	if _, err := fmt.Fscan(output, &f.child, &f.middle, &f.grandchild); err != nil {
		t.Fatal(err)
	}
	return f
}

func find(t *testing.T, s Selector, known int) []int {
	t.Helper()
	found, err := s.Find(func(p proc.Identity) bool { return p.PID == known })
	if err != nil {
		t.Fatal(err)
	}
	var pids []int
	for _, p := range found {
		pids = append(pids, p.PID)
	}
	return pids
}

func TestFind(t *testing.T) {
	f := startFamily(t)
	name := regexp.MustCompile("^" + f.name + "$")
	fromMiddle := []int{f.middle, f.grandchild}
	for _, c := range []struct {
		name     string
		selector Selector
		known    int
		want     []int
	}{
		{"a pid", Selector{PIDs: []int{f.child}}, 0, []int{f.child, f.middle, f.grandchild}},
		{"a name", Selector{Name: name}, 0, fromMiddle},
		{"a job, less the tracer's own child", Selector{Job: f.job}, 0, fromMiddle},
		{"a name in another job", Selector{Name: name, Job: "other"}, 0, nil},
		{"a name in another cgroup", Selector{Name: name, Cgroup: "/" + f.job}, 0, nil},
		{"a name and its owner", Selector{Name: name, Owner: new(os.Getuid())}, 0, fromMiddle},
		{"a name and another user", Selector{Name: name, Owner: new(os.Getuid() + 1)}, 0, nil},
		{"what is known", Selector{Job: rand.Text()}, f.middle, fromMiddle},
	} {
		if got := find(t, c.selector, c.known); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestTheTracerAndItsAncestorsAreLeftOut(t *testing.T) {
	got := find(t, Selector{Name: regexp.MustCompile("")}, 0)
	if slices.Contains(got, os.Getpid()) || slices.Contains(got, os.Getppid()) {
		t.Errorf("%v has %d or %d", got, os.Getpid(), os.Getppid())
	}
}

func TestCheck(t *testing.T) {
	f := startFamily(t)
	const beyondPIDMax = 1<<22 + 1
	for _, c := range []struct {
		selector Selector
		isGood   bool
	}{
		{Selector{PIDs: []int{f.middle}, Owner: new(os.Getuid())}, true},
		{Selector{PIDs: []int{f.middle}, Owner: new(os.Getuid() + 1)}, false},
		{Selector{PIDs: []int{f.middle, beyondPIDMax}}, false},
	} {
		if err := c.selector.Check(); (err == nil) != c.isGood {
			t.Errorf("%+v: got %v", c.selector, err)
		}
	}
}

func TestTracersCommandLines(t *testing.T) {
	for line, want := range map[string]bool{
		"/usr/bin/mrtrace run -- ./solver": true,
		"sudo mrtrace attach --job 7":      true,
		"mrtrace top":                      true,
		"mrt-guardian 12":                  true,
		"srun mrtrace run -- ./solver":     false,
		"mrtrace report job.mrt":           false,
		"vi mrtrace":                       false,
		"cat mrt-notes":                    false,
		"":                                 false,
	} {
		if got := isTracerCommand(strings.Fields(line)); got != want {
			t.Errorf("%q: got %v", line, got)
		}
	}
}

func TestNothingFoundNamesEachCriterion(t *testing.T) {
	s := Selector{Job: "77", Name: regexp.MustCompile("solver"), Cgroup: "/slurm", Owner: new(1000)}
	for _, want := range []string{`"77"`, "SLURM_JOB_ID", `"solver"`, `"/slurm"`, "user 1000"} {
		if got := s.NothingFound().Error(); !strings.Contains(got, want) {
			t.Errorf("%q lacks %s", got, want)
		}
	}
}

func TestWhenAnAttachmentIsOver(t *testing.T) {
	script := &ledger.Process{}
	rank := &ledger.Process{}
	rank.Environment = []string{"OMPI_COMM_WORLD_RANK=0"}
	type processes = []*ledger.Process
	type moment struct {
		second      time.Duration
		living, all processes
		isOver      bool
	}
	onlyScript := processes{script}
	both := processes{script, rank}
	for _, c := range []struct {
		name    string
		job     string
		wait    time.Duration
		moments []moment
	}{
		{"at once when all have ended", "", 0, []moment{{1, both, both, false}, {2, nil, both, true}}},
		{"after the wait for a first", "", 5 * time.Second, []moment{{4, nil, nil, false}, {5, nil, nil, true}}},
		{"not while any lives", "", 0, []moment{{1, both, both, false}, {60, onlyScript, both, false}}},
		{"not before a job's first rank", "7", 0, []moment{{60, onlyScript, onlyScript, false}}},
		{"soon after a job's last rank", "7", 0, []moment{
			{1, both, both, false}, {2, onlyScript, both, false}, {3, onlyScript, both, true},
		}},
		{"after a rank that came and went", "7", 0, []moment{
			{1, onlyScript, onlyScript, false}, {9, onlyScript, both, false}, {11, onlyScript, both, true},
		}},
	} {
		a := Attachment{Selector: &Selector{Job: c.job}, Wait: c.wait}
		for _, m := range c.moments {
			if got := a.IsOver(m.second*time.Second, m.living, m.all); got != m.isOver {
				t.Errorf("%s: at %d s, got %v", c.name, m.second, got)
			}
		}
	}
}
