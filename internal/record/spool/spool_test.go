package spool

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// block makes the spool's output hang until the result is called.
func block(s *Spool) (unblock func()) {
	gate := make(chan struct{})
	s.Add(0, func() { <-gate })
	return func() { close(gate) }
}

func TestTasksAreDoneInOrderAndTakeBoundedMemory(t *testing.T) {
	s := New(10)
	var done []int
	add := func(size int) bool { return s.Add(size, func() { done = append(done, size) }) }

	unblock := block(s)
	if added := []bool{add(6), add(5), add(4), add(1)}; !slices.Equal(added, []bool{true, false, true, false}) {
		t.Errorf("added %v", added)
	}
	unblock()
	s.Drain(time.Hour)
	add(10) // the room has come back
	if !s.Drain(time.Hour) || !slices.Equal(done, []int{6, 4, 10}) {
		t.Errorf("did %v", done)
	}
}

// The clock is synctest's, so no time passes.
func TestPatienceIsForEachTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(0)
		for range 5 {
			s.Add(0, func() { time.Sleep(Patience * 3 / 4) })
		}
		if !s.Drain(Patience) {
			t.Error("gave up on an output that is only slow")
		}

		unblock := block(s)
		if s.Drain(Patience) {
			t.Error("drained an output that hangs")
		}
		if since, isBusy := s.Busy(); !isBusy || since != Patience {
			t.Errorf("busy: %v, for %v", isBusy, since)
		}
		unblock()
		synctest.Wait()
		if _, isBusy := s.Busy(); isBusy {
			t.Error("busy with nothing to do")
		}
	})
}

func TestAPanicBreaksTheSpoolAndNotTheProcess(t *testing.T) {
	s := New(10)
	unblock := block(s)
	s.Add(1, func() { panic("planted") })
	s.Add(1, func() { t.Error("wrote after the hole") })
	unblock()
	if s.Drain(time.Hour) || s.Add(1, func() {}) {
		t.Error("the spool goes on as if all were well")
	}
	if err := s.Err(); err == nil || !strings.Contains(err.Error(), "planted") {
		t.Errorf("got %v", err)
	}
}

func TestALossyWriterCopiesOrDrops(t *testing.T) {
	s := New(5)
	var out strings.Builder
	w := s.LossyWriter(&out)
	unblock := block(s)
	buffer := make([]byte, 3)
	for _, text := range []string{"one", "two"} {
		copy(buffer, text)
		if n, err := w.Write(buffer); n != len(buffer) || err != nil {
			t.Errorf("got %d, %v", n, err)
		}
	}
	unblock()
	s.Drain(time.Hour)
	if out.String() != "one" {
		t.Errorf("wrote %q", out.String())
	}
}
