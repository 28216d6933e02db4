package nvsmi

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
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
	got, err := query()
	if err != nil || !Installed() {
		t.Fatalf("installed is %t, and the query gives %v", Installed(), err)
	}
	want := &Totals{
		Used: 40000 * mib, Total: 120000 * mib, BAR1Used: 6 * mib, BAR1Total: 131328 * mib,
		ByPID: map[int]Process{
			100: {Used: 600 * mib, Memory: Room{80000 * mib, 78500 * mib}, BAR1: Room{131072 * mib, 131068 * mib}},
			200: {Used: 38300 * mib, Memory: Room{40000 * mib, 1000 * mib}, BAR1: Room{256 * mib, 254 * mib}},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestUnderMIGTheLimitIsTheInstances(t *testing.T) {
	device := func(id, total, used int) string {
		return fmt.Sprintf(`<mig_device><gpu_instance_id>%d</gpu_instance_id><fb_memory_usage><total>%d MiB</total>
			<reserved>0 MiB</reserved><used>%d MiB</used></fb_memory_usage></mig_device>`, id, total, used)
	}
	got, err := parse([]byte(`<nvidia_smi_log><gpu><mig_devices>` + device(1, 20000, 100) + device(5, 5000, 4000) + device(5, 5000, 4000) +
		`</mig_devices><fb_memory_usage><total>Insufficient Permissions</total></fb_memory_usage><processes><process_info>
		<gpu_instance_id>5</gpu_instance_id><pid>7</pid><used_memory>3000 MiB</used_memory></process_info></processes></gpu></nvidia_smi_log>`))
	want := &Totals{Used: 4100 * mib, Total: 25000 * mib, ByPID: map[int]Process{7: {Used: 3000 * mib, Memory: Room{5000 * mib, 1000 * mib}}}}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestTracersShareEachRun(t *testing.T) {
	const tracers, rounds = 8, 2
	folder := t.TempDir()
	install(t, "printf x >>"+folder+"/runs; /bin/cat testdata/three-gpus.xml")
	var asking sync.WaitGroup
	for range tracers {
		asking.Go(func() {
			for range rounds {
				if got, err := queryThrough(filepath.Join(folder, "shared")); err != nil || got.ByPID[100].Used != 600*mib {
					t.Errorf("got %+v and %v", got, err)
				}
			}
		})
	}
	asking.Wait()
	// The first run can begin before the others have asked.
	if runs, _ := os.ReadFile(filepath.Join(folder, "runs")); len(runs) < rounds || len(runs) > rounds+1 {
		t.Errorf("it ran %d times", len(runs))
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
		if _, err := query(); err == nil || !strings.Contains(err.Error(), want) {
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
