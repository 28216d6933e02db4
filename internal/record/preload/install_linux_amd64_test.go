package preload

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// newPlace returns a folder with a path that is short enough for a socket, as t.TempDir's may not be.
func newPlace(t *testing.T, below ...string) string {
	t.Helper()
	top, err := os.MkdirTemp("/tmp", "place")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	place := filepath.Join(append([]string{top}, below...)...)
	if err := os.MkdirAll(place, 0o755); err != nil {
		t.Fatal(err)
	}
	return place
}

func installAt(t *testing.T, places ...string) *Folder {
	t.Helper()
	folder, err := installInFirst(places, nil)
	if err != nil {
		t.Fatal(err)
	}
	return folder
}

func wantEmpty(t *testing.T, place string) {
	t.Helper()
	if left, _ := os.ReadDir(place); len(left) > 0 {
		t.Errorf("%s still has %v", place, left)
	}
}

func TestTheFolderHoldsTheLibraryAndASocket(t *testing.T) {
	place := newPlace(t)
	defer syscall.Umask(syscall.Umask(0o077))
	folder := installAt(t, place)

	if installed, err := os.ReadFile(folder.Library()); err != nil || !bytes.Equal(installed, library) {
		t.Errorf("the library is not there: %v", err)
	}
	for path, want := range map[string]os.FileMode{folder.Library(): 0o555, filepath.Dir(folder.Library()): 0o711} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v, %v; want mode %v", path, info, err, want)
		}
	}
	listener, err := net.Listen("unix", folder.Socket())
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()

	if err := folder.Remove(); err != nil {
		t.Error(err)
	}
	wantEmpty(t, place)
}

func TestAnUnfitPlaceIsPassedOver(t *testing.T) {
	open := newPlace(t, "open", "below")
	if err := os.Chmod(filepath.Dir(open), 0o777); err != nil {
		t.Fatal(err)
	}
	link := filepath.Join(newPlace(t), "link")
	if err := os.Symlink(newPlace(t, "a b"), link); err != nil {
		t.Fatal(err)
	}
	for place, reason := range map[string]string{
		newPlace(t, "a b"):                    "a space",
		newPlace(t, "a:b"):                    "a colon",
		newPlace(t, "$LIB"):                   "a dollar sign",
		link:                                  "a space",
		newPlace(t, strings.Repeat("x", 80)):  "too long",
		open:                                  "another user can replace",
		filepath.Join(newPlace(t), "missing"): "no such file",
	} {
		if _, err := installInFirst([]string{place}, nil); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got %v, want %q", place, err, reason)
		}
		wantEmpty(t, place)

		fit := newPlace(t)
		folder := installAt(t, "", place, fit)
		if !strings.HasPrefix(folder.Library(), fit) {
			t.Errorf("after %s, the library is at %s", place, folder.Library())
		}
		_ = folder.discard()
	}
}

func TestOnlyAbandonedFoldersAreCleared(t *testing.T) {
	place := newPlace(t)
	live := installAt(t, place)
	defer live.lock.Close()
	abandoned := installAt(t, place)
	_ = abandoned.lock.Close()
	beingMade := filepath.Join(place, folderPrefix()+"new")
	neverFilled := filepath.Join(place, folderPrefix()+"old")
	otherHosts := filepath.Join(place, ".mrtrace-elsewhere-1")
	for path, age := range map[string]time.Duration{beingMade: 0, neverFilled: time.Hour, otherHosts: time.Hour} {
		if err := os.Mkdir(path, 0o700); err != nil {
			t.Fatal(err)
		}
		_ = os.Chtimes(path, time.Time{}, time.Now().Add(-age))
	}

	removeAbandoned(place)
	for folder, want := range map[*Folder]os.FileMode{live: libraryMode, abandoned: withdrawnMode} {
		if info, err := os.Stat(folder.Library()); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v, %v; want mode %v", folder.path, info, err, want)
		}
	}
	for path, isKept := range map[string]bool{beingMade: true, neverFilled: false, otherHosts: true} {
		if _, err := os.Stat(path); (err == nil) != isKept {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestAProcessWithTheLibraryIsFound(t *testing.T) {
	folder := installAt(t, newPlace(t))
	defer folder.lock.Close()
	job := exec.Command("sh", "-c", "echo; read line")
	job.Env = []string{"LD_PRELOAD=" + folder.Library()}
	input, _ := job.StdinPipe()
	output, _ := job.StdoutPipe()
	if err := job.Start(); err != nil {
		t.Fatal(err)
	}
	if _, err := output.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	if !folder.isInUse() {
		t.Error("it is not found")
	}
	_ = input.Close()
	_ = job.Wait()
}
