package e2e

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/test/testenv"
)

// packagedFiles lists the files under a folder with their modes, as rpm does.
func packagedFiles(t *testing.T, root, prefix string) (files []string) {
	t.Helper()
	if err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, must(entry.Info()).Mode().String()+" "+prefix+strings.TrimPrefix(path, root))
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return files
}

func TestPackages(t *testing.T) {
	testenv.Need(t, "make", "dpkg-deb", "rpm", "man", "tar")
	dist, root, unpacked := t.TempDir(), t.TempDir(), t.TempDir()
	// With -trimpath, nothing would come from Go's build cache.
	testenv.Output(t, "make", "-C", testenv.Root(), "dist", "DIST="+dist, "VERSION=1.2.3", "BUILD_FLAGS=", "PLATFORMS=")
	deb, rpm := filepath.Join(dist, "mrtrace_1.2.3_"+runtime.GOARCH+".deb"), filepath.Join(dist, "mrtrace-1.2.3-1."+testenv.Machine+".rpm")
	testenv.Output(t, "dpkg-deb", "-x", deb, root)
	installed := filepath.Join(root, "usr/bin/mrtrace")

	t.Run("traces a leak", func(t *testing.T) {
		job := command(t, installed, "run", "-o", "job.mrt", "--fail-on", "leak", "--", fixture("shapes"), "leak")
		job.Dir = t.TempDir()
		job.run(3)
		wantText(t, testenv.Output(t, installed, "report", filepath.Join(job.Dir, "job.mrt")), "LEAK", marked(t, "leak_always", "shapes.c", "leaks always"))
	})

	t.Run("version", func(t *testing.T) {
		wantText(t, testenv.Output(t, installed, "version"), "mrtrace 1.2.3 (trace format ")
		wantText(t, testenv.Output(t, "dpkg-deb", "-f", deb, "Package", "Version"), "Package: mrtrace Version: 1.2.3")
	})

	t.Run("each architecture has its own binary", func(t *testing.T) {
		for arch, want := range map[string]struct {
			inRPM   string
			machine elf.Machine
		}{"amd64": {"x86_64", elf.EM_X86_64}, "arm64": {"aarch64", elf.EM_AARCH64}} {
			folder := t.TempDir()
			testenv.Output(t, "dpkg-deb", "-x", filepath.Join(dist, "mrtrace_1.2.3_"+arch+".deb"), folder)
			binary := must(os.ReadFile(filepath.Join(folder, "usr/bin/mrtrace")))
			library := must(os.ReadFile(filepath.Join(testenv.Root(), "internal/record/preload/library_linux_"+arch+".so")))
			if must(elf.NewFile(bytes.NewReader(binary))).Machine != want.machine || !bytes.Contains(binary, library) {
				t.Errorf("the .deb for %s has another's binary, or one without the library", arch)
			}
			digests := testenv.Output(t, "rpm", "--dbpath", t.TempDir(), "-qp", "--queryformat", `%{ARCH} [%{FILEDIGESTS} ]`,
				filepath.Join(dist, "mrtrace-1.2.3-1."+want.inRPM+".rpm"))
			wantText(t, digests, want.inRPM, fmt.Sprintf("%x", sha256.Sum256(binary)))
		}
	})

	t.Run("manual", func(t *testing.T) {
		man := func(page string) string {
			return testenv.Output(t, "env", "LC_ALL=C", "MANWIDTH=200", "man", "-M", filepath.Join(root, "usr/share/man"), page)
		}
		wantText(t, man("mrtrace"), "mrtrace 1.2.3", "mrtrace-run(1)", "mrtrace-doctor(1)")
		wantText(t, man("mrtrace-attach"), "mrtrace attach [flags] (-p PID... |",
			"--ready-file file create this file once the probes are live", "--fail-on leak|hazard|undecided", "srun --overlap")
	})

	t.Run("completion", func(t *testing.T) {
		// The helper is the bash-completion package's.
		const script = `_get_comp_words_by_ref() { words=("${COMP_WORDS[@]}") cword=$COMP_CWORD cur=${words[cword]} prev=${words[cword-1]}; }
			. "$1"; shift
			COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); __start_mrtrace 2>/dev/null; echo "${COMPREPLY[*]}"`
		for typed, want := range map[string]string{"att": "attach", "report --deb": "--debug-dir", "report --format h": "html"} {
			args := append([]string{"-c", script, "bash", filepath.Join(root, "usr/share/bash-completion/completions/mrtrace"), installed}, strings.Fields(typed)...)
			if got := strings.TrimSpace(testenv.Output(t, "bash", args...)); got != want {
				t.Errorf("%q completes to %q, want %q", typed, got, want)
			}
		}
		wantText(t, string(must(os.ReadFile(filepath.Join(root, "usr/share/zsh/vendor-completions/_mrtrace")))), "#compdef mrtrace")
		wantText(t, string(must(os.ReadFile(filepath.Join(root, "usr/share/fish/vendor_completions.d/mrtrace.fish")))), "complete -c mrtrace")
	})

	t.Run("all have the same files", func(t *testing.T) {
		want := packagedFiles(t, root, "")
		wantText(t, strings.Join(want, " "), "-rwxr-xr-x /usr/bin/mrtrace", "-rw-r--r-- /usr/share/doc/mrtrace/LICENSE",
			"-rwxr-xr-x /usr/share/mrtrace/slurm/prolog", "-rwxr-xr-x /usr/share/mrtrace/slurm/epilog")
		for i := range want {
			want[i] = strings.Replace(want[i], "zsh/vendor-completions", "zsh/site-functions", 1) // only Debian's zsh differs
		}
		testenv.Output(t, "tar", "-xpf", filepath.Join(dist, "mrtrace-1.2.3-linux-"+runtime.GOARCH+".tar.gz"), "-C", unpacked)
		listed := testenv.Output(t, "rpm", "--dbpath", t.TempDir(), "-qp", "--queryformat", `[%{FILEMODES:perms} %{FILENAMES}\n]`, rpm)
		for name, got := range map[string][]string{
			"tarball": packagedFiles(t, filepath.Join(unpacked, "mrtrace-1.2.3-linux-"+runtime.GOARCH), "/usr"),
			// A folder that others share must not be this package's own.
			".rpm": slices.DeleteFunc(strings.Split(strings.TrimSpace(listed), "\n"), func(line string) bool {
				return strings.HasPrefix(line, "drwxr-xr-x ") && strings.Contains(line, "/mrtrace")
			}),
		} {
			if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" {
				t.Errorf("the %s differs from the .deb:\n%s", name, diff)
			}
		}
	})

	t.Run("has every page in its folder", func(t *testing.T) {
		pages := func(parent string) []string {
			var names []string
			for _, file := range packagedFiles(t, filepath.Join(parent, "docs"), "docs") {
				_, name, _ := strings.Cut(file, " ") // a checkout's modes depend on the umask
				names = append(names, name)
			}
			return names
		}
		packaged := pages(filepath.Join(root, "usr/share/doc/mrtrace"))
		if diff := cmp.Diff(pages(testenv.Root()), packaged); diff != "" {
			t.Errorf("the tree (-) and the .deb (+) differ:\n%s", diff)
		}
	})

	t.Run("bad version", func(t *testing.T) {
		out, err := exec.Command("make", "-C", testenv.Root(), "dist", "DIST="+dist, "VERSION=next").CombinedOutput()
		if wantText(t, string(out), "'next' is no version"); err == nil {
			t.Error("make dist succeeded")
		}
	})
}
