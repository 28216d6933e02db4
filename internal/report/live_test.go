package report

import (
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

func TestLiveCountsABufferOnce(t *testing.T) {
	r := levelReport()
	for _, name := range []string{"cuda_device", "cuda_ipc", "dmabuf", "gdr", "mr"} {
		r.Processes[0].Kinds[name] = analyzer.Usage{Live: 1, LiveBytes: 2 * mib}
	}
	r.Processes[0].Kinds["cuda_pinned"] = analyzer.Usage{Live: 1, LiveBytes: mib}
	wantWords(t, strings.Join(new(Live).View(r, 0, 24), "\n"), "app 0 B - 2 MiB - 3 MiB - 1")
}

func TestLiveRatesAreOfTheLastSeconds(t *testing.T) {
	var live Live
	r := levelReport()
	for _, step := range []struct {
		seconds time.Duration
		bytes   int64
		want    string
	}{
		{0, 0, "0 B -"},
		{2, 8 * mib, "8 MiB +4 MiB/s"},
		{4, 8 * mib, "8 MiB +2 MiB/s"},
		{6, 8 * mib, "8 MiB -"},
		{20, mib, "1 MiB -512 KiB/s"},
	} {
		r.Processes[0].Kinds["mr"] = analyzer.Usage{LiveBytes: step.bytes}
		view := live.View(r, step.seconds*time.Second, 24)
		wantWords(t, view[len(view)-1], "app 0 B - "+step.want+" 0 B")
	}
}

func TestLiveFitsItsHeight(t *testing.T) {
	r := levelReport()
	for range 99 {
		r.Processes = append(r.Processes, r.Processes[0])
	}
	for height := range 30 {
		if got := len(new(Live).View(r, 0, height)); got < 1 || got > max(height, 1) {
			t.Errorf("%d lines for a height of %d", got, height)
		}
	}
	view := new(Live).View(r, 0, 24)
	wantSame(t, "the last line", view[len(view)-1], "... and 83 more")
}
