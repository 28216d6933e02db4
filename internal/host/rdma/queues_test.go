package rdma

import (
	"testing"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// watched counts the listings of queue pairs, and can fail them.
type watched struct {
	recording
	listings int
	fails    bool
}

func (w *watched) Execute(request netlink.Message) ([]netlink.Message, error) {
	if request.Header.Type == cmdResQPGet {
		w.listings++
		if w.fails {
			return nil, unix.EIO
		}
	}
	return w.recording.Execute(request)
}

func TestQueuePairsAreListedOnlyWhenTheirNumberChanges(t *testing.T) {
	conn := &watched{recording: recording(recorded(t, "netlink"))}
	var lister Lister
	now := time.Now()
	wantListing := func(listings int) {
		t.Helper()
		now = now.Add(time.Second)
		got, err := lister.list(conn, func(int) int { return 1 }, now)
		if err != nil {
			t.Fatal(err)
		}
		if held := got.ByProcess[1]; conn.listings != listings || len(held.Regions) != 6 || held.QueuePairs == 0 {
			t.Errorf("after %d listings, want %d, there are %+v", conn.listings, listings, held)
		}
	}
	wantListing(1)
	wantListing(1)

	pairs := lister.queues[summaryKey{0, queuePairs.name}]
	if int(pairs.count) != len(show(t, "qp")) {
		t.Errorf("the summary has %d queue pairs, and the rdma command %d", pairs.count, len(show(t, "qp")))
	}
	pairs.count++ // as if one had gone since
	conn.fails = true
	wantListing(2)
	conn.fails = false
	wantListing(3)
	wantListing(3)
}
