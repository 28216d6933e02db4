package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestBadInputStartsNoJob(t *testing.T) {
	testenv.Need(t, "setpriv", "unshare")
	folder := must(os.MkdirTemp("", "mrtrace-bad-"))
	defer os.RemoveAll(folder)
	existing, link, output := filepath.Join(folder, "existing"), filepath.Join(folder, "link.mrt"), filepath.Join(folder, "new.mrt")
	if os.Chmod(folder, 0o777) != nil || os.WriteFile(existing, []byte("precious"), 0o666) != nil || os.Symlink(existing, link) != nil {
		t.Fatal("can't set up the folder")
	}
	mrtrace := func(args ...string) []string { return append([]string{fixture("mrtrace")}, args...) }
	job := []string{"--", "echo", "the job ran"}
	run := append(mrtrace("run", "--require-probes", "-o", output), job...)
	asNobody := []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
	sleeper := fmt.Sprint(command(t, "cat").start().Process.Pid)

	for _, c := range []struct {
		name string
		args []string
		code int
		says []string
	}{
		{"run with no privilege", slices.Concat(asNobody, run), 125, []string{"no privilege", "sudo"}},
		{"attach with no privilege", slices.Concat(asNobody, mrtrace("attach", "-o", output, "-p", sleeper)), 1, []string{"another user's", "only root"}},
		{"root in a user namespace", slices.Concat([]string{"unshare", "--map-root-user"}, run), 125, []string{"no privilege", "real root"}},
		{
			"no BTF", slices.Concat([]string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs none /sys/kernel/btf && exec "$@"`, "sh"}, run),
			125, []string{"no BTF", "CONFIG_DEBUG_INFO_BTF"},
		},
		{"a kernel that is too old", slices.Concat([]string{fixture("old-kernel")}, run), 125, []string{"too old", "5.10 or later"}},
		{"no such pid", mrtrace("attach", "-o", output, "-p", "4194303"), 1, []string{"no process 4194303", "check the pid"}},
		{"no such command", mrtrace("run", "-o", output, "no-such-command"), 127, []string{`"no-such-command" not found`, "PATH"}},
		{"not executable", mrtrace("run", "-o", output, existing), 126, []string{"permission denied", "executable"}},
		{"unwritable output", append(mrtrace("run", "-o", "/proc/job.mrt"), job...), 125, []string{"can't write /proc/job.mrt", "-o"}},
		{"full disk", append(mrtrace("run", "-o", "/dev/full"), job...), 125, []string{"no space left", "-o"}},
		{"existing output", append(mrtrace("run", "-o", existing), job...), 125, []string{"exists already", "--force"}},
		{"a link as output", append(mrtrace("run", "-o", link), job...), 125, []string{"exists already"}},
		{"unwritable ready file", mrtrace("attach", "-o", output, "-p", sleeper, "--ready-file", "/proc/ready"), 1, []string{"ready file", "--ready-file"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			failure := command(t, c.args...)
			if out := failure.run(c.code); out != "" {
				t.Errorf("printed %q", out)
			}
			if wantText(t, failure.errors(), c.says...); strings.Count(failure.errors(), "\n") != 1 {
				t.Errorf("want one line, got:\n%s", failure.errors())
			}
			if _, err := os.Stat(output); err == nil {
				t.Error("a trace was left behind")
			}
		})
	}

	command(t, append(mrtrace("run", "--force", "-o", link), job...)...).run(0)
	if got := string(must(os.ReadFile(existing))); got != "precious" {
		t.Errorf("the file behind the link now has %q", got)
	}
}
