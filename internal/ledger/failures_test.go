package ledger

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

func failed(e *trace.Event, errno syscall.Errno) *trace.Event {
	e.Flags |= trace.FlagFailed
	e.Error = int32(errno)
	return e
}

// onlyFailure applies events of regions, of which one sort fails.
func onlyFailure(t *testing.T, records ...trace.Record) trace.Failure {
	t.Helper()
	l := start(t, trace.Process{})
	apply(t, l, records...)
	failures := l.Processes[1].Accounts[trace.KindMR].Failures
	if len(failures) != 1 {
		t.Fatalf("the failures are %+v", failures)
	}
	return failures[0]
}

func TestARetryHasToBeSoonAndOfTheSameRange(t *testing.T) {
	elsewhere := event(trace.OpAcquire, time.Second, 1)
	elsewhere.Address = basePage
	for retry, want := range map[*trace.Event]int64{
		event(trace.OpAcquire, RetryTime, 1):   1,
		event(trace.OpAcquire, RetryTime+1, 1): 0,
		elsewhere:                              0,
	} {
		f := onlyFailure(t, failed(event(trace.OpAcquire, 0, 0), syscall.ENOMEM), retry)
		if f.Retried != want {
			t.Errorf("%+v counts as %d retries, want %d", retry, f.Retried, want)
		}
	}
}

func TestASecondReleaseNamesTheFirst(t *testing.T) {
	first := event(trace.OpRelease, 2, 7)
	first.Stack = 3
	f := onlyFailure(t, event(trace.OpAcquire, 1, 7), first, failed(event(trace.OpRelease, 3, 7), syscall.EINVAL))
	if f.WasLive || f.Other != 3 || !f.Open[0].WasReleased {
		t.Errorf("got %+v", f)
	}
}

func TestABusyDomainListsItsRegions(t *testing.T) {
	inOtherDomain := region(2, 20, 1)
	inOtherDomain.Domain = 2
	closeDomain := failed(event(trace.OpCloseDomain, 1, 1), syscall.EBUSY)
	closeDomain.Domain = 1
	f := onlyFailure(t, region(1, 10, 4), inOtherDomain, closeDomain)
	if want := []trace.StackAmount{{Stack: 1, Amount: pages(1, 4)}}; !slices.Equal(f.Blockers, want) {
		t.Errorf("got %+v, want %+v", f.Blockers, want)
	}
}
