package ps

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/job/selector"
)

// startShell returns the pid of a shell that is running, and waits until the test ends.
func startShell(t *testing.T, environment ...string) int {
	t.Helper()
	shell := exec.CommandContext(t.Context(), "/bin/sh", "-c", "echo; read line")
	shell.Env = append([]string{"PATH=/bin"}, environment...)
	if _, err := shell.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	stdout, err := shell.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = shell.Wait() })
	if _, err := stdout.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	return shell.Process.Pid
}

func TestListKeepsRanksInOrder(t *testing.T) {
	second := startShell(t, "PBS_JOBID=88", "PMI_RANK=1")
	first := startShell(t, "PBS_JOBID=88", "PMI_RANK=0")
	launcher := startShell(t, "PBS_JOBID=88")
	ranks := []string{fmt.Sprint(first, " 88 0"), fmt.Sprint(second, " 88 1")}
	for _, c := range []struct {
		all  bool
		want []string
	}{
		{false, ranks},
		{true, append([]string{fmt.Sprint(launcher, " 88 -")}, ranks...)},
	} {
		processes, err := List(&selector.Selector{PIDs: []int{second, first, launcher}}, c.all, func(string) {})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, p := range processes {
			got = append(got, fmt.Sprint(p.PID, " ", p.Job, " ", rankCell(p.Rank)))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("with all %v: got %q, want %q", c.all, got, c.want)
		}
	}
}

func TestTable(t *testing.T) {
	const mib = 1 << 20
	rows := Table([]Process{
		{
			PID: 7, User: "ann", Job: "88", Rank: new(0), Command: "solver",
			Regions: 2, PinnedBytes: 3 * mib, ResidentBytes: 4 * mib,
			MemlockHeadroom: headroom(8*mib, 3*mib), CgroupHeadroom: 6 * mib,
		},
		{PID: 8, User: "bob", Command: "sh", MemlockHeadroom: headroom(mib, 2*mib), CgroupHeadroom: noLimit},
	})
	for i, want := range []string{
		"PID|USER|JOB|RANK|REGIONS|PINNED|RESIDENT|MEMLOCK LEFT|CGROUP LEFT|COMMAND",
		"7|ann|88|0|2|3 MiB|4 MiB|5 MiB|6 MiB|solver",
		"8|bob|-|-|0|0 B|0 B|0 B|no limit|sh",
	} {
		if got := strings.Join(rows[i], "|"); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
