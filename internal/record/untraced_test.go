package record

import (
	"os"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestAProcessThatMayNotBeTracedIsNamed(t *testing.T) {
	s := newAttachment(t, newFakeSource())
	starter := &Process{PID: 1 << 30}
	s.Processes.Add(starter, trace.Process{})
	running, err := proc.Identify(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	running.Name = "solver"
	s.Processes.Refuse(running, starter.ID)
	s.Processes.Refuse(proc.Identity{PID: 1<<30 + 1, Name: "fusermount"}, 0)
	gaps := func() []trace.Gap {
		s.Processes.noteUntraced()
		return s.Recorder.Ledger.Processes[starter.ID].Gaps
	}

	if got := gaps(); len(got) != 1 || !strings.Contains(got[0].Reason, "fusermount") || got[0].Duration == 0 {
		t.Fatalf("want a closed gap for the one that has ended; got %+v", got)
	}
	s.Processes.untraced[running.PID].since -= longestUntraced
	if got := gaps(); len(got) != 2 || !strings.Contains(got[1].Reason, "solver") || got[1].Duration != 0 {
		t.Errorf("want an open gap for the one that runs on; got %+v", got)
	}
}
