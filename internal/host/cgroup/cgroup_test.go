package cgroup

import (
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
)

// load unpacks a machine's files from testdata.
func load(t *testing.T, name string) *machine {
	t.Helper()
	archive, err := txtar.ParseFile(filepath.Join("testdata", name+".txtar"))
	if err != nil {
		t.Fatal(err)
	}
	root := t.TempDir()
	if err := txtar.Write(archive, root); err != nil {
		t.Fatal(err)
	}
	return newMachine(root)
}

func TestLimitingAndItsUsage(t *testing.T) {
	unlimited := Usage{Anonymous: 700, Limit: -1}
	limited := Usage{Anonymous: 700, Limit: 1000, Headroom: 300}
	for _, c := range []struct {
		name, machine string
		pid           int
		version       uint8
		path          string
		usage         Usage
	}{
		{
			"the outer of equal limits", "v2", 20, 2, "/slurm/job_88",
			Usage{Anonymous: 50000, Shared: 20000, Cached: 10000, Kernel: 2007, Limit: 100000, Headroom: 27993},
		},
		{"a lower inner limit", "v2", 21, 2, "/slurm/job_88/step_1", Usage{Anonymous: 3000, Kernel: 1317, Limit: 4000}},
		{"memory.high", "v2", 22, 2, "/slurm/job_88/step_2", limited},
		{"no limit", "v2", 10, 2, "/user.slice/session-3.scope", unlimited},
		{
			"a limit above", "v1", 20, 1, "/slurm/job_88",
			Usage{Anonymous: 50000, Shared: 20000, Cached: 10000, Kernel: 5000, Limit: 100000, Headroom: 25000},
		},
		{"no limit", "v1", 10, 1, "/user.slice", unlimited},
		{"the memory controller's", "hybrid", 20, 1, "/job", limited},
		{"inside", "container-v1", 20, 1, "/docker/ab12", limited},
		{"inside", "container-v2", 20, 2, "/", limited},
	} {
		t.Run(c.machine+"/"+c.name, func(t *testing.T) {
			m := load(t, c.machine)
			group := m.limiting(c.pid)
			if group.Version != c.version || group.Path != c.path || !m.holds(group, c.pid) {
				t.Fatalf("got %+v, want %s of version %d", group, c.path, c.version)
			}
			if usage, err := group.Usage(); err != nil || usage != c.usage {
				t.Errorf("got %+v and %v, want %+v", usage, err, c.usage)
			}
		})
	}
}

func TestTasksAreLimitedByTheGroupWithTheLeastRoom(t *testing.T) {
	m := load(t, "v2")
	if limit, room, isLimited := m.limitingTasks(22).Room(); limit != 1000 || room != 10 || !isLimited {
		t.Errorf("got %d of %d, %t", room, limit, isLimited)
	}
	if _, _, isLimited := m.limitingTasks(10).Room(); isLimited {
		t.Error("a session with no pids.max has a limit")
	}
}

func TestNoGroupLimits(t *testing.T) {
	for _, c := range []struct {
		name, machine string
		pid           int
	}{
		{"the root", "v1", 1},
		{"the root", "v2", 1},
		{"a process that has gone", "v2", 99},
		{"outside the mount", "container-v1", 30},
		{"outside the namespace", "container-v2", 30},
	} {
		group := load(t, c.machine).limiting(c.pid)
		if _, err := group.Usage(); group.Exists() || err == nil {
			t.Errorf("%s, %s: got %+v and %v", c.machine, c.name, group, err)
		}
	}
}

func TestAStepHoldsOnlyItsOwnTasks(t *testing.T) {
	m := load(t, "v2")
	if m.holds(m.limiting(21), 20) || !m.holds(m.limiting(20), 21) {
		t.Error("the job must hold both steps' tasks, and a step only its own")
	}
}

func TestContains(t *testing.T) {
	for _, c := range []struct {
		machine, group string
		pid            int
		want           bool
	}{
		{"v2", "/slurm/job_88", 20, true},
		{"v2", "slurm/job_88/", 20, true},
		{"v2", "/sys/fs/cgroup/slurm/job_88/step_0/task_0", 20, true},
		{"v2", "/slurm/job_8", 20, false},
		{"v2", "/slurm/job_88/step_0", 21, false},
		{"v2", "/", 99, false},
		{"v1", "/batch", 20, true},
		{"v1", "/sys/fs/cgroup/cpu,cpuacct/batch", 20, true},
		{"v1", "/sys/fs/cgroup/memory/batch", 20, false},
		{"v1", "/sys/fs/cgroup/systemd/system.slice", 20, true},
		{"hybrid", "/sys/fs/cgroup/unified/system.slice", 20, true},
		{"hybrid", "/sys/fs/cgroup/unified/job", 20, false},
		{"container-v1", "/sys/fs/cgroup/memory", 20, true},
		{"container-v1", "/sys/fs/cgroup/memory", 30, false},
		{"container-v2", "/", 30, false},
	} {
		if got := load(t, c.machine).contains(c.group, c.pid); got != c.want {
			t.Errorf("%s: %s contains %d: got %t", c.machine, c.group, c.pid, got)
		}
	}
}
