package nvsmi

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const mib = 1 << 20

// install makes a shell script the only nvidia-smi on PATH.
func install(t *testing.T, script string) {
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "nvidia-smi"), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", folder)
}

func TestGPUsAreAddedUpAndAProcessGetsItsFullest(t *testing.T) {
	install(t, `[ "$*" = "-q -x" ] && /bin/cat testdata/three-gpus.xml`)
	got, err := Query()
	if err != nil || !Installed() {
		t.Fatalf("installed is %t, and the query gives %v", Installed(), err)
	}
	want := &Totals{
		Used: 40000 * mib, Total: 120000 * mib, BAR1Used: 6 * mib, BAR1Total: 131328 * mib,
		ByPID: map[int]Process{
			100: {Used: 600 * mib, Limit: 80000 * mib, Headroom: 79000 * mib},
			200: {Used: 38300 * mib, Limit: 40000 * mib, Headroom: 1000 * mib},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestABadAnswerIsAnError(t *testing.T) {
	for script, want := range map[string]string{
		"exit 9":                       "exit status 9",
		"echo No devices were found":   "reading nvidia-smi's answer",
		"echo '<nvidia_smi_log><gpu>'": "reading nvidia-smi's answer",
		"echo '<nvidia_smi_log/>'":     "lists no GPU",
	} {
		install(t, script)
		if _, err := Query(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", script, err, want)
		}
	}
}

func TestNotInstalled(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if Installed() {
		t.Error("an empty PATH has nvidia-smi")
	}
}
