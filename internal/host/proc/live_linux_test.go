package proc

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startScript runs a shell script until the test ends, and returns the first line that it prints.
// The script waits by reading from descriptor 3.
func startScript(t *testing.T, name, script string) (pid int, line string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte("#!/bin/sh\nexec 3<&0\n"+script), 0o755))
	command := exec.Command(path, "an argument")
	command.Env = []string{"A=b c"}
	input, err := command.StdinPipe()
	check(t, err)
	output, err := command.StdoutPipe()
	check(t, err)
	check(t, command.Start())
	t.Cleanup(func() {
		_ = input.Close()
		_ = command.Wait()
	})
	line, err = bufio.NewReader(output).ReadString('\n')
	check(t, err)
	return command.Process.Pid, line
}

func TestAScriptAndItsFork(t *testing.T) {
	const name = "a-script-with-a-long-name"
	pid, line := startScript(t, name, `ulimit -l 32
		printf 12345 >/dev/null
		(read pid rest </proc/self/stat; echo $pid; read line <&3) &
		wait`)
	var fork int
	_, err := fmt.Sscan(line, &fork)
	check(t, err)
	task := Task(pid)

	tree, err := Tree(func(p Identity) bool { return p.PID == pid })
	check(t, err)
	if len(tree) != 2 || tree[0].Parent != os.Getpid() || tree[1].PID != fork {
		t.Fatalf("the tree of %d and %d is %+v", pid, fork, tree)
	}
	if got := task.Command(tree[0].Name); got != name {
		t.Errorf("%q is completed to %q", tree[0].Name, got)
	}
	if task.IsForked() || !Task(fork).IsForked() {
		t.Error("the fork is not told from its parent")
	}
	if got := task.Arguments(); len(got) != 3 || got[2] != "an argument" {
		t.Errorf("the arguments are %q", got)
	}
	if got, _ := task.Environment(); !slices.Equal(got, []string{"A=b c"}) {
		t.Errorf("the environment is %q", got)
	}
	if got := task.Written(); got != 5 {
		t.Errorf("it wrote 5 bytes, not %d", got)
	}
	uid := os.Getuid()
	if task.UID() != uid || !BelongsTo(pid, uid) || BelongsTo(pid, uid+1) || task.RunsSetID() {
		t.Errorf("it is not plainly user %d's", uid)
	}

	var capabilities [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(pid)}
	check(t, unix.Capget(&header, &capabilities[0]))
	wantLimit := int64(32 << 10)
	if capabilities[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 && InInitialUserNamespace() {
		wantLimit = -1
	}
	if got := task.MemlockLimit(); got != wantLimit {
		t.Errorf("it may pin %d bytes, want %d", got, wantLimit)
	}
}

func TestAThreadSelectsItsProcess(t *testing.T) {
	tasks := LiveTasks(os.Getpid())
	if len(tasks) < 2 || !slices.Contains(tasks, Task(unix.Gettid())) {
		t.Fatalf("the threads are %v", tasks)
	}
	if pid, err := Select(int(tasks[1])); pid != os.Getpid() {
		t.Errorf("thread %d selects %d: %v", tasks[1], pid, err)
	}
}

func TestAProcessThatHasEnded(t *testing.T) {
	command := exec.Command("true")
	check(t, command.Start())
	pid := command.Process.Pid
	check(t, unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil)) // leaves a zombie
	defer func() { _ = command.Wait() }()

	_, identifyErr := Identify(pid)
	_, statusErr := Task(pid).Status()
	if !errors.Is(identifyErr, ErrGone) || !errors.Is(statusErr, ErrGone) {
		t.Errorf("got %v and %v", identifyErr, statusErr)
	}
	if _, err := Select(pid); err == nil || len(LiveTasks(pid)) > 0 {
		t.Error("it can be selected, or has threads")
	}
}

// mapPages maps two pages until the test ends.
func mapPages(t *testing.T, fd, protection, flags int) (memory []byte, address uint64) {
	t.Helper()
	memory, err := unix.Mmap(fd, 0, 2*os.Getpagesize(), protection, flags)
	check(t, err)
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	return memory, uint64(uintptr(unsafe.Pointer(&memory[0])))
}

func TestMemoryAndResidentPages(t *testing.T) {
	self := Task(os.Getpid())
	pages, err := self.Pages()
	check(t, err)
	defer pages.Close()
	isResident := func(address uint64, inSharedMemory bool) bool {
		resident, err := pages.IsResident(address, inSharedMemory)
		check(t, err)
		return resident
	}

	private, address := mapPages(t, -1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	check(t, unix.Madvise(private, unix.MADV_DONTDUMP)) // keeps it from merging with a neighbour into a huge page
	copy(private, "written")
	if !isResident(address, false) || isResident(address+uint64(os.Getpagesize()), false) {
		t.Error("the written page is not told from the untouched one")
	}
	got := make([]byte, len("written"))
	if err := self.ReadMemory(address, got); err != nil || string(got) != "written" {
		t.Errorf("read %q: %v", got, err)
	}
	if self.ReadMemory(0, got) == nil || Task(-1).ReadMemory(address, got) == nil {
		t.Error("a read of what is not there succeeds")
	}

	shared, address := mapPages(t, -1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON)
	shared[0] = 1
	if !isResident(address, true) || isResident(address, false) {
		t.Error("a file's page must count in shared memory, and only there")
	}
}

func TestOpenGivesTheMappedFileOrNone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mapped")
	check(t, os.WriteFile(path, []byte("old"), 0o644))
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	_, address := mapPages(t, int(file.Fd()), unix.PROT_READ, unix.MAP_PRIVATE)

	self := Task(os.Getpid())
	mappings, err := self.Mappings(func(permissions string) bool { return permissions == "r--p" })
	check(t, err)
	i := slices.IndexFunc(mappings, func(m Mapping) bool { return m.Start == address })
	if i < 0 {
		t.Fatalf("%#x is not in %+v", address, mappings)
	}
	contents := func() (string, error) {
		opened, err := self.Open(mappings[i])
		if err != nil {
			return "", err
		}
		defer opened.Close()
		text, _ := bufio.NewReader(opened).ReadString('\n')
		return text, nil
	}
	if got, err := contents(); got != "old" {
		t.Errorf("got %q: %v", got, err)
	}

	check(t, os.Remove(path))
	check(t, os.WriteFile(path, []byte("new"), 0o644))
	if got, err := contents(); got != "old" && !errors.Is(err, os.ErrPermission) {
		t.Errorf("after the file was replaced, got %q: %v", got, err)
	}
	if _, err := openRegular(os.DevNull); !errors.Is(err, ErrNotRegular) {
		t.Errorf("a device gives %v", err)
	}
}
