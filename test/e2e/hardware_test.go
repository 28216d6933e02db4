package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// The job has a /dev of its own, with Slingshot's device and without Omni-Path's. It loads a stand-in for the
// library of each.
func TestUnwatchedHardwareIsNamed(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	standIn := must(os.ReadFile(fixture("libstripped.so")))
	for _, name := range []string{"libcxi.so.1", "libpsm2.so.2"} {
		must(0, os.WriteFile(filepath.Join(folder, name), standIn, 0o755))
	}
	const script = `mount -t tmpfs none /dev && touch /dev/cxi0 &&
		LD_PRELOAD="$0/libcxi.so.1 $0/libpsm2.so.2" exec sh -c 'echo loaded; read line; true'`
	words := []string{"unshare", "--mount", "sh", "-c", script, folder}
	isNamed := func(tracer *child) bool {
		return len(records[trace.Unwatched](tracer.trace)) > 0
	}

	started := traced(t, append([]string{"--"}, words...)...).start()
	started.line()
	joined := command(t, words...).start()
	joined.line()
	attached := attach(joined)
	for _, tracer := range []*child{started, attached} {
		eventually(t, "the hardware to be named", func() bool { return isNamed(tracer) })
	}
	if got := attached.detach().UnwatchedHardware; len(got) != 1 || got[0].Name != "slingshot" {
		t.Errorf("got %+v", got)
	}
	started.finish(0)
	wantText(t, started.errors(), "not watched: Slingshot registrations")
}
