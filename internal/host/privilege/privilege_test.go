package privilege

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestString(t *testing.T) {
	const notForTracing = 1 << unix.CAP_CHOWN
	if got := (Checkpoint | BPF | notForTracing).String(); got != "cap_bpf,cap_checkpoint_restore" {
		t.Errorf("got %q", got)
	}
	var named Set
	for _, c := range capabilityNames {
		named |= c.capability
	}
	if named != ForTracing {
		t.Errorf("%#x have names, of %#x", uint64(named), uint64(ForTracing))
	}
}

func TestWhatAllowsProbes(t *testing.T) {
	for set, want := range map[Set]bool{
		0: false, BPF: false, Perfmon | Ptrace: false, BPF | Perfmon: true, SysAdmin: true,
	} {
		if got := set.allowsProbes(); got != want {
			t.Errorf("%q: got %t", set, got)
		}
	}
}

// expectInStatus checks a set of capabilities in a status file of /proc.
func expectInStatus(t *testing.T, path, name string, want Set) {
	t.Helper()
	status, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if line := fmt.Sprintf("\n%s:\t%016x\n", name, uint64(want)); !strings.Contains(string(status), line) {
		t.Errorf("%s lacks %q:\n%s", path, line, status)
	}
}

func TestGrantedIsWhatProcSays(t *testing.T) {
	expectInStatus(t, "/proc/self/status", "CapPrm", Granted)
}

// TestKeepOnly runs itself again as an ordinary user who has some capabilities.
func TestKeepOnly(t *testing.T) {
	const childMark = "MRTRACE_TEST_DROP"
	if os.Getenv(childMark) != "" {
		dropAndCheck(t)
		return
	}
	if testing.Short() || !IsRoot() || !Granted.has(BPF|NetAdmin|Ptrace) {
		testenv.Skip(t, "it takes root to grant capabilities, and is not short")
	}
	const nobody = 65534
	child := exec.Command("/proc/self/exe", "-test.run=^TestKeepOnly$")
	child.Dir = "/"
	child.Env = []string{childMark + "=1"}
	child.SysProcAttr = &syscall.SysProcAttr{
		Credential:  &syscall.Credential{Uid: nobody, Gid: nobody},
		AmbientCaps: []uintptr{unix.CAP_BPF, unix.CAP_NET_ADMIN, unix.CAP_SYS_PTRACE},
	}
	if output, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
}

func dropAndCheck(t *testing.T) {
	if err := KeepOnly(BPF | Ptrace | SysAdmin); err != nil {
		t.Fatal(err)
	}
	threads, _ := filepath.Glob("/proc/self/task/*/status")
	if len(threads) < 2 {
		t.Errorf("the threads are %q", threads)
	}
	for _, status := range threads {
		expectInStatus(t, status, "CapPrm", BPF|Ptrace)
		expectInStatus(t, status, "CapEff", BPF|Ptrace)
		expectInStatus(t, status, "CapInh", 0)
		expectInStatus(t, status, "CapAmb", 0)
	}
}
