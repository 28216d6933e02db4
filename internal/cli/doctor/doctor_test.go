package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/host/rdma"
)

// wantChecks takes the start of each check, written as "result topic: finding".
func wantChecks(t *testing.T, checks []Check, starts ...string) {
	t.Helper()
	if len(checks) != len(starts) {
		t.Fatalf("got %q, want %q", checks, starts)
	}
	for i, c := range checks {
		if got := fmt.Sprintf("%s %s: %s", c.Result, c.Topic, c.Finding); !strings.HasPrefix(got, starts[i]) {
			t.Errorf("got %q, want %q", got, starts[i])
		}
		if c.Result == Fail && c.Fix == "" {
			t.Errorf("%q has no fix", c.Finding)
		}
	}
}

func TestLikelyCapabilities(t *testing.T) {
	const modern = privilege.BPF | privilege.Perfmon
	for _, c := range []struct {
		release, ptraceScope string
		want                 privilege.Set
	}{
		{"5.10.0-28-amd64", "", privilege.SysAdmin | privilege.Resource},
		{"5.14.0-427.el9.x86_64", "0", privilege.SysAdmin},
		{"6.9.12", "", privilege.SysAdmin},
		{"6.10.0", "0", modern},
		{"7.0.1", "1", modern | privilege.Ptrace},
	} {
		if got := likelyCapabilities(c.release, c.ptraceScope); got != c.want {
			t.Errorf("%s: got %s, want %s", c.release, got, c.want)
		}
	}
}

func TestCapabilities(t *testing.T) {
	const least = privilege.BPF | privilege.Perfmon
	wantChecks(t, judgeCapabilities(privilege.SysAdmin|privilege.NetAdmin, least, false), "ok privilege")
	wantChecks(t, judgeCapabilities(least|privilege.NetAdmin, privilege.SysAdmin, true), "ok privilege")
	wantChecks(t, judgeCapabilities(privilege.BPF, least, false),
		"ok privilege", "note privilege: this machine seems to need cap_perfmon too", "note privilege: regions older")
}

func TestMounts(t *testing.T) {
	wantChecks(t, judgeMount("m", unix.Statfs_t{Type: unix.EXT4_SUPER_MAGIC}))
	wantChecks(t, judgeMount("m", unix.Statfs_t{Type: unix.NFS_SUPER_MAGIC}), "note privilege: m is on NFS")
	wantChecks(t, judgeMount("m", unix.Statfs_t{Flags: unix.ST_NOSUID}), "note privilege: m is on a nosuid mount")
}

func TestKernel(t *testing.T) {
	kernel := func(hasSeccompFault bool, err error) KernelCheck {
		return func() (bool, error) { return hasSeccompFault, err }
	}
	wantChecks(t, judgeKernel(kernel(false, errors.New("no BTF")), "4.18", ""), "FAIL kernel: 4.18: no BTF")
	wantChecks(t, judgeKernel(kernel(true, nil), "6.12", "none [integrity] confidentiality"),
		"ok kernel", "note known fault")
	wantChecks(t, judgeKernel(kernel(false, nil), "6.1", "none integrity [confidentiality]"),
		"ok kernel", "ok known fault", "FAIL lockdown")
}

func TestDevices(t *testing.T) {
	wantChecks(t, judgeAdapters(map[string]int64{"rxe0": 1, "mlx5_0": 2}, map[string]rdma.Limits{"mlx5_0": {"max_mr": 4096}}),
		"ok RDMA: mlx5_0 has 2 regions of at most 4,096", "note RDMA: rxe0 has 1 region")
	wantChecks(t, judgeGPUs(0, "", false), "note GPU: no NVIDIA device")
	wantChecks(t, judgeGPUs(2, "", true), "note peer memory", "ok GPU: 2 devices and nvidia-smi")
	wantChecks(t, judgeGPUs(1, "nvidia_peermem", false), "ok peer memory", "note GPU: 1 device, but no nvidia-smi")
}

func TestTheFirstCopyOfALibraryCounts(t *testing.T) {
	folders := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	for _, folder := range folders[1:] {
		if err := os.WriteFile(filepath.Join(folder, "libcuda.so.1"), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	wantChecks(t, checkLibraries(folders),
		"ok library: "+filepath.Join(folders[1], "libcuda.so.1"),
		"note library: not on the usual paths: libibverbs, libgdrapi,")
}

func TestSelfTestNeedsAWholeStack(t *testing.T) {
	r := &analyzer.Report{
		HeapCalls: 9,
		Processes: []analyzer.Process{{Totals: map[string]analyzer.Total{"anonymous": {Peak: 2 << 20}}}},
		Sites:     []analyzer.Site{{Stack: make([]analyzer.Frame, 5), Acquired: analyzer.Amount{Bytes: 1 << 20}}},
	}
	wantChecks(t, []Check{judgeSelfTest(r, false)}, "ok self-test: traced a shell: 9 probed calls")
	r.Sites[0].StackCut = "no unwind information"
	wantChecks(t, []Check{judgeSelfTest(r, false), judgeSelfTest(r, true)}, "FAIL self-test", "ok self-test: sampled")
}

func TestTheLibraryIsANoteUnlessItSampled(t *testing.T) {
	r := &analyzer.Report{
		Processes: []analyzer.Process{{Kinds: map[string]analyzer.Usage{}}},
		Sites:     []analyzer.Site{{Stack: make([]analyzer.Frame, 5), Acquired: analyzer.Amount{Bytes: 1 << 20}}},
	}
	const warning = "mrtrace: warning: the job runs without the preloaded library: no folder\n"
	wantChecks(t, []Check{judgeLibrary(r, ""), judgeLibrary(r, warning)},
		"note library: the preloaded library did not", "note library: a job would run without the library: no folder")
	r.Processes[0].Kinds[analyzer.KindHost] = analyzer.Usage{HeapMethod: analyzer.HeapMethodPreload}
	r.Processes[0].Kinds[analyzer.KindQP] = analyzer.Usage{Watched: analyzer.WatchedProbes}
	wantChecks(t, []Check{judgeLibrary(r, "")}, "ok library")
}
