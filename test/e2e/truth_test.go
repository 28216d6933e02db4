package e2e

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// truth is what a workload says that it did and, in a guest, what the kernel says that it holds.
type truth struct {
	pid                           int
	acquired, released, liveBytes int64
	kernelRegions, kernelPinned   int64
}

// readTruth reads a tally from a workload that then waits.
func readTruth(c *child) (tr truth) {
	c.t.Helper()
	line := c.line()
	if _, err := fmt.Sscanf(line, "tally %d %d %d %d", &tr.pid, &tr.acquired, &tr.released, &tr.liveBytes); err != nil {
		c.t.Fatalf("%q is no tally: %v", line, err)
	}
	if !inGuest {
		return tr
	}
	var regions []struct{ PID int }
	if err := json.Unmarshal([]byte(testenv.Output(c.t, "rdma", "-j", "resource", "show", "mr")), &regions); err != nil {
		c.t.Fatal(err)
	}
	for _, region := range regions {
		if statusField(region.PID, "Tgid") == strconv.Itoa(tr.pid) {
			tr.kernelRegions++
			tr.kernelPinned = 1024 * must(strconv.ParseInt(statusField(region.PID, "VmPin"), 10, 64))
		}
	}
	return tr
}

// check holds a whole run against the truth.
func (tr truth) check(t *testing.T, r *analyzer.Report) {
	t.Helper()
	u := regions(t, r, tr.pid)
	if u.Acquired != tr.acquired || u.Released != tr.released || u.Watched != "probes" || r.LostEvents != 0 || r.CutStacks != 0 {
		t.Errorf("pid %d made %d and released %d; the report has %+v and warns %q", tr.pid, tr.acquired, tr.released, u, r.Warnings)
	}
	tr.checkLive(t, u)
}

func (tr truth) checkLive(t *testing.T, u analyzer.Usage) {
	t.Helper()
	if u.Live != tr.acquired-tr.released || u.LiveBytes != tr.liveBytes {
		t.Errorf("pid %d holds %d regions of %d bytes; the report has %+v", tr.pid, tr.acquired-tr.released, tr.liveBytes, u)
	}
	if inGuest && (u.Live != tr.kernelRegions || u.LiveBytes != tr.kernelPinned) {
		t.Errorf("the kernel has %d regions and VmPin %d for pid %d; the report has %+v", tr.kernelRegions, tr.kernelPinned, tr.pid, u)
	}
}
