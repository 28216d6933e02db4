package rdma

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/mdlayher/netlink"
	"github.com/rogpeppe/go-internal/txtar"
)

// recorded returns a part of what testdata/record has recorded.
func recorded(t *testing.T, name string) string {
	t.Helper()
	archive, err := txtar.ParseFile("testdata/soft-roce.txtar")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range archive.Files {
		if file.Name == name {
			return string(file.Data)
		}
	}
	t.Fatalf("the recording has no %q", name)
	return ""
}

// recordedPIDs returns the process of each thread.
func recordedPIDs(t *testing.T) map[int]int {
	t.Helper()
	pids := map[int]int{}
	for line := range strings.Lines(recorded(t, "threads")) {
		var thread, pid int
		if _, err := fmt.Sscan(line, &thread, &pid); err != nil {
			t.Fatal(err)
		}
		pids[thread] = pid
	}
	return pids
}

// shown is a resource as the rdma command prints it.
type shown struct {
	Ifname, LKey, RKey string
	MRN, PDN           uint32
	MRLen              uint64
	PID                int // a thread; 0 for the kernel, and for one that has ended
}

func show(t *testing.T, resource string) []shown {
	t.Helper()
	var resources []shown
	if err := json.Unmarshal([]byte(recorded(t, "rdma -j resource show "+resource)), &resources); err != nil {
		t.Fatal(err)
	}
	return resources
}

// shownListing builds the listing from what the rdma command printed.
func shownListing(t *testing.T, withKeys bool) *Listing {
	t.Helper()
	count := func(resource string, pid int) (n int64) {
		for _, r := range show(t, resource) {
			if r.PID == pid {
				n++
			}
		}
		return n
	}
	key := func(text string) uint32 {
		if !withKeys {
			return 0
		}
		n, _ := strconv.ParseUint(text, 16, 32)
		return uint32(n)
	}
	listing := newListing()
	listing.LacksKeys = !withKeys
	// In each process, the first thread has made the queues and one domain, which has all the regions.
	for _, domain := range show(t, "pd") {
		pid := domain.PID
		if pid == 0 {
			continue
		}
		held := Resources{Domains: 1, QueuePairs: count("qp", pid), CompletionQueues: count("cq", pid)}
		for _, r := range show(t, "mr") {
			if r.PDN == domain.PDN {
				region := Region{Device: r.Ifname, Number: r.MRN, LKey: key(r.LKey), RKey: key(r.RKey), Length: r.MRLen}
				held.Regions = append(held.Regions, region)
				listing.Devices[r.Ifname]++
			}
		}
		listing.ByProcess[pid] = held
	}
	return listing
}

func TestListingAgreesWithTheRDMACommand(t *testing.T) {
	pids := recordedPIDs(t)
	for name, withKeys := range map[string]bool{"netlink": true, "netlink without CAP_NET_ADMIN": false} {
		got, err := list(recording(recorded(t, name)), func(thread int) int { return pids[thread] })
		if err != nil {
			t.Fatal(err)
		}
		diff := cmp.Diff(shownListing(t, withKeys), got, cmpopts.IgnoreUnexported(Region{}))
		if diff != "" || len(got.ByProcess) != 2 {
			t.Errorf("%s has %d processes:\n%s", name, len(got.ByProcess), diff)
		}
	}
}

func TestWhatHasNoKnownMakerIsUnderPID0(t *testing.T) {
	got, err := list(recording(recorded(t, "netlink")), func(int) int { return 0 })
	if err != nil {
		t.Fatal(err)
	}
	const pages = 1 + 2 + 3 + 16 + 17 + 18 // as objects.c registers them
	if len(got.ByProcess) != 1 || got.ByProcess[0].Bytes() != pages*4096 {
		t.Errorf("got %+v", got.ByProcess)
	}
}

func TestARefusedOrDamagedReplyIsAnError(t *testing.T) {
	const regionsRequest = "140d 0800010000000000:"
	for name, replacement := range map[string]string{
		"refused": "another request:",
		"damaged": regionsRequest + " ff002800", // a table that is longer than its message
	} {
		changed := strings.Replace(recorded(t, "netlink"), regionsRequest, replacement, 1)
		_, err := list(recording(changed), func(int) int { return 0 })
		if err == nil || !strings.Contains(err.Error(), "rxe0") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// TestOnDemandRegionsPinNothing writes its own attributes, as Soft-RoCE has no such regions.
func TestOnDemandRegionsPinNothing(t *testing.T) {
	for _, c := range []struct {
		length       uint64
		driverString string
		want         int64
	}{
		{4096, "", 4096},
		{4096, "odp", 0},
		{math.MaxUint64, "", 0},
	} {
		encoder := netlink.NewAttributeEncoder()
		encoder.Uint64(attrResMRLen, c.length)
		encoder.Nested(attrDriver, func(driver *netlink.AttributeEncoder) error {
			driver.String(attrDriverString, c.driverString)
			driver.String(attrDriverString, "explicit")
			return nil
		})
		data, _ := encoder.Encode()
		decoder, _ := netlink.NewAttributeDecoder(data)
		var r resource
		if err := r.decode(decoder); err != nil {
			t.Fatal(err)
		}
		if got := newRegion(device{}, r).Bytes(); got != c.want {
			t.Errorf("%+v pins %d bytes", c, got)
		}
	}
}

func TestParseLimits(t *testing.T) {
	const others = "hca_id:\tnone\n\tmax_mr:\t\t\t\t0\nhca_id:\tmlx5_0\n\tmax_mr:\t\t\t\t16777216\n"
	got := parseLimits(recorded(t, "ibv_devinfo -v") + others)
	if diff := cmp.Diff(Limits{"max_mr": 16777216}, got["mlx5_0"]); diff != "" || len(got["none"]) > 0 {
		t.Error(diff, got["none"])
	}
	if rxe0 := got["rxe0"]; rxe0["max_mr"] != 524287 || rxe0["max_qp"] == 0 {
		t.Errorf("got %v", rxe0)
	}
}
