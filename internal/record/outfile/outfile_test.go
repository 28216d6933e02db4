package outfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, path string, options Options, text string) *File {
	t.Helper()
	f, err := Create(path, "job.mrt", options)
	check(t, err)
	t.Cleanup(func() { _ = f.Close() })
	_, err = io.WriteString(f, text)
	check(t, err)
	return f
}

func wantContents(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want || err != nil {
		t.Errorf("%s has %q (%v); want %q", path, got, err, want)
	}
}

func wantEntries(t *testing.T, folder string, want int) {
	t.Helper()
	if entries, err := os.ReadDir(folder); len(entries) != want || err != nil {
		t.Errorf("%s has %v (%v); want %d entries", folder, entries, err, want)
	}
}

func TestAFileInAFolderIsPrivate(t *testing.T) {
	for _, folder := range []string{t.TempDir(), t.TempDir() + "/not/there/"} {
		create(t, folder, Options{}, "data")
		info, err := os.Stat(filepath.Join(folder, "job.mrt"))
		check(t, err)
		if info.Mode() != 0o600 || info.Size() != 4 {
			t.Errorf("%s: mode %v, size %d", folder, info.Mode(), info.Size())
		}
	}
}

func TestNothingIsOverwrittenUnaskedOrThroughALink(t *testing.T) {
	for name, plant := range map[string]func(target, path string) error{"symbolic": os.Symlink, "hard": os.Link} {
		t.Run(name, func(t *testing.T) {
			target := filepath.Join(t.TempDir(), "precious")
			check(t, os.WriteFile(target, []byte("precious"), 0o600))
			path := target + ".mrt"
			prepared, err := Prepare(path, "", Options{})
			check(t, err)
			check(t, plant(target, path))

			_, createErr := Create(path, "", Options{})
			for _, err := range []error{createErr, prepared.Open()} {
				if err == nil || !strings.Contains(err.Error(), "--force") {
					t.Errorf("got %v", err)
				}
			}
			prepared.Discard()
			wantContents(t, path, "precious")

			create(t, path, Options{Force: true}, "new")
			wantContents(t, path, "new")
			wantContents(t, target, "precious")
		})
	}
}

func TestAPipeWaitsForItsReaderOnlyAtTheFirstWrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	check(t, syscall.Mkfifo(path, 0o600))
	f, err := Create(path, "", Options{})
	check(t, err)
	go func() {
		_, _ = f.Write([]byte("data"))
		f.Discard()
	}()
	wantContents(t, path, "data")

	// The pipe is still there, and root may not open it for an owner who is not trusted.
	if _, err := Prepare(path, "", Options{Force: true, Owner: refusedOwner{}, OnlyAsOwner: true}); err == nil {
		t.Error("the pipe was accepted")
	}
}

func TestAWriteThatFailsLeavesNoPart(t *testing.T) {
	f := create(t, t.TempDir(), Options{}, "whole")
	var limit syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 8, Max: limit.Max}))
	n, err := f.Write([]byte("too long"))
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	if n != 0 || !errors.Is(err, syscall.EFBIG) {
		t.Errorf("got %d, %v", n, err)
	}
	wantContents(t, f.Path, "whole")
}

func TestReplaceThenDiscard(t *testing.T) {
	folder := t.TempDir()
	f := create(t, folder, Options{}, "old")
	check(t, f.Replace([]byte("new")))
	_, err := f.Write([]byte("er"))
	check(t, err)
	wantContents(t, f.Path, "newer")
	wantEntries(t, folder, 1)
	f.Discard()
	wantEntries(t, folder, 0)
}

// refusedOwner has no right to anything.
type refusedOwner struct{}

func (refusedOwner) Act(func() error) error { return fs.ErrPermission }
func (refusedOwner) Owner() (uid, gid int)  { return os.Getuid(), os.Getgid() }

func TestTheCallersRightsAreOnlyForATrustedOwner(t *testing.T) {
	folder := t.TempDir()
	_, err := Create(folder, "job.mrt", Options{Owner: refusedOwner{}, OnlyAsOwner: true})
	if !errors.Is(err, fs.ErrPermission) {
		t.Errorf("got %v", err)
	}
	wantEntries(t, folder, 0)

	f := create(t, folder, Options{Owner: refusedOwner{}}, "data")
	wantContents(t, f.Path, "data")
}

func TestForceKeepsTheOldFileUntilTheNewIsWhole(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "report.html")
	for _, step := range []struct {
		text string
		err  error
		want string
	}{{"old", nil, "old"}, {"half", io.ErrShortWrite, "old"}, {"new", nil, "new"}} {
		_, err := WriteWhole(path, "", Options{Force: true}, func(w io.Writer) error {
			_, _ = io.WriteString(w, step.text)
			return step.err
		})
		got, _ := os.ReadFile(path)
		files, _ := os.ReadDir(folder)
		if !errors.Is(err, step.err) || string(got) != step.want || len(files) != 1 {
			t.Errorf("after %q, the file has %q, among %v: %v", step.text, got, files, err)
		}
	}
}
