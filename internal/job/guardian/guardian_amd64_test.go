package guardian

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These tests run a real guardian on a real job, both of them copies of the test binary. In place of
// the BPF programs, the job sends itself the signals that stand for holds. On arm64 the guardian
// needs those programs, and test/e2e covers it.

const (
	jobName = "test-job"

	holdSignal          = unix.SIGUSR2
	ptraceRefusedSignal = unix.SIGPWR
	untracedCloneSignal = unix.SIGXCPU
)

type signalHolds map[syscall.Signal]HoldReason

func (h signalHolds) Take(_ int, signal syscall.Signal) (HoldReason, bool) {
	reason, isHold := h[signal]
	return reason, isHold
}
func (signalHolds) TakeCall(int) (SignalledCall, bool) { return SignalledCall{}, false }
func (signalHolds) Waiting() map[int]syscall.Signal    { return nil }
func (signalHolds) Cancel()                            {}

// Go runs init on the first thread, which is the one that the guardian seizes.
func init() {
	switch os.Args[0] {
	case Name:
		holds := signalHolds{
			holdSignal:          HoldForProbes,
			ptraceRefusedSignal: HoldPtraceRefused,
			untracedCloneSignal: HoldUntracedClone,
		}
		if err := Main(func(int) (Holds, error) { return holds, nil })(os.Args[1:]); err != nil {
			os.Exit(1)
		}
		os.Exit(0)
	case jobName:
		_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(os.Getppid()), 0, 0, 0)
		fmt.Println("ready")
		_, _ = os.Stdin.Read(make([]byte, 1))
		fmt.Println(jobs[os.Args[1]]())
		os.Exit(0)
	}
}

// dataFD is a job's end of a blocking stream.
const dataFD = 3

// payload is far more than a socket holds, and has no short period.
func payload() []byte {
	data := make([]byte, 2<<20)
	for i := range data {
		data[i] = byte(i + i>>8 + i>>16)
	}
	return data
}

// jobs return what they print.
var jobs = map[string]func() any{
	"hold": func() any {
		raise(holdSignal)
		return "went on"
	},
	"exec": func() any { return unix.Exec("/bin/sh", []string{"sh", "-c", "echo went on"}, nil) },
	"untraced clone": func() any {
		raise(untracedCloneSignal)
		return statusField(os.Getpid(), "TracerPid")
	},
	"stray ptrace hold": func() any {
		raise(ptraceRefusedSignal)
		return statusField(os.Getpid(), "TracerPid") != "0"
	},
	"epoll_wait, ignoring": func() any {
		ignoreAlarms()
		return epollWait(30)
	},
	"epoll_wait, handling": func() any {
		startAlarms() // Go has a handler for them
		return epollWait(-1)
	},
	"sigtimedwait": func() any {
		ignoreAlarms()
		var none uint64
		timeout := unix.NsecToTimespec(int64(30 * time.Millisecond))
		_, _, errno := unix.Syscall6(unix.SYS_RT_SIGTIMEDWAIT,
			uintptr(unsafe.Pointer(&none)), 0, uintptr(unsafe.Pointer(&timeout)), unsafe.Sizeof(none), 0, 0)
		return errno
	},
	"write": func() any {
		ignore(unix.SIGUSR1)
		return fmt.Sprint(unix.Write(dataFD, payload()))
	},
	"writev": func() any {
		ignore(unix.SIGUSR1)
		return fmt.Sprint(unix.Writev(dataFD, inParts(payload())))
	},
	"sendmsg": func() any {
		ignore(unix.SIGUSR1)
		return fmt.Sprint(unix.SendmsgBuffers(dataFD, inParts(payload()), nil, nil, 0))
	},
}

func inParts(data []byte) [][]byte { return [][]byte{data[:7], data[7 : 1<<20], nil, data[1<<20:]} }

func raise(signal syscall.Signal) { _ = unix.Tgkill(os.Getpid(), unix.Gettid(), signal) }

func ignore(signal syscall.Signal) {
	action := struct{ handler, flags, restorer, mask uint64 }{handler: 1}
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0)
}

func startAlarms() {
	_, _ = unix.Setitimer(unix.ItimerReal, unix.MakeItimerval(5*time.Millisecond, 5*time.Millisecond))
}

func ignoreAlarms() {
	ignore(unix.SIGALRM)
	startAlarms()
}

func epollWait(milliseconds int) any {
	fd, _ := unix.EpollCreate1(0)
	_, err := unix.EpollWait(fd, make([]unix.EpollEvent, 1), milliseconds)
	return err
}

// guarded is a job that has been let go under a guardian.
type guarded struct {
	*Guardian
	pid    int
	output *bufio.Reader
	data   *os.File // the other end of its dataFD
}

func startJob(t *testing.T, name string) *guarded {
	t.Helper()
	fds := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	ours := os.NewFile(uintptr(fds[0]), "data")
	theirs := os.NewFile(uintptr(fds[1]), "data")
	defer theirs.Close()
	job := &exec.Cmd{
		Path:       "/proc/self/exe",
		Args:       []string{jobName, name},
		Env:        []string{"GODEBUG=asyncpreemptoff=1"},
		ExtraFiles: []*os.File{theirs},
	}
	input := must(job.StdinPipe())
	output := bufio.NewReader(must(job.StdoutPipe()))
	if err := job.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = job.Process.Kill()
		_ = job.Wait()
		_ = ours.Close()
	})
	must(output.ReadString('\n'))

	g, err := Start(job.Process.Pid, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(g.Stop)
	_ = input.Close()
	return &guarded{Guardian: g, pid: job.Process.Pid, output: output, data: ours}
}

func (g *guarded) wantOutput(t *testing.T, want string) {
	t.Helper()
	got, err := g.output.ReadString('\n')
	if got != want+"\n" {
		t.Errorf("the job printed %q (%v); want %q", got, err, want)
	}
}

func (g *guarded) wantHold(t *testing.T) Request {
	t.Helper()
	request := must(g.Next())
	if want := (Request{Topic: CatchUp, Value: int32(g.pid), Serial: 1}); request != want {
		t.Fatalf("got %+v; want %+v", request, want)
	}
	if state := statusField(g.pid, "State"); !strings.HasPrefix(state, "t") {
		t.Fatalf("the job's state is %q, so it is not held", state)
	}
	return request
}

func TestAHeldThreadGoesOnHoweverTheHoldEnds(t *testing.T) {
	for name, end := range map[string]func(*guarded, Request){
		"answered":         func(g *guarded, r Request) { g.Answer(r) },
		"guardian stopped": func(g *guarded, _ Request) { g.Stop() },
		"guardian killed":  func(g *guarded, _ Request) { _ = g.command.Process.Kill() },
	} {
		for _, job := range []string{"hold", "exec"} {
			t.Run(job+", "+name, func(t *testing.T) {
				g := startJob(t, job)
				end(g, g.wantHold(t))
				g.wantOutput(t, "went on")
			})
		}
	}
}

func TestAHeldThreadGoesOnWhenMrtraceHasGone(t *testing.T) {
	g := startJob(t, "hold")
	g.wantHold(t)
	_ = g.socket.Close()
	g.wantOutput(t, "went on")
}

func TestHandover(t *testing.T) {
	startJob(t, "untraced clone").wantOutput(t, "0")
	// This thread has made no ptrace call, so the guardian is not in its way.
	startJob(t, "stray ptrace hold").wantOutput(t, "true")
}

// The truth is what the manual says of a process that is not traced.
func TestWaitsEndAsWithoutPtrace(t *testing.T) {
	for job, want := range map[string]error{
		"epoll_wait, ignoring": nil,
		"epoll_wait, handling": unix.EINTR,
		"sigtimedwait":         unix.EAGAIN,
	} {
		t.Run(job, func(t *testing.T) { startJob(t, job).wantOutput(t, fmt.Sprint(want)) })
	}
}

func TestAnIgnoredSignalCutsNoTransferShort(t *testing.T) {
	want := payload()
	for _, job := range []string{"write", "writev", "sendmsg"} {
		t.Run(job, func(t *testing.T) {
			g := startJob(t, job)
			var got bytes.Buffer
			for {
				// Once some bytes have come, the job is in its call.
				if _, err := io.CopyN(&got, g.data, 128<<10); err != nil {
					break
				}
				_ = unix.Tgkill(g.pid, g.pid, unix.SIGUSR1)
			}
			g.wantOutput(t, fmt.Sprint(len(want), nil))
			if !bytes.Equal(got.Bytes(), want) {
				t.Errorf("%d bytes came, which are not the %d that were sent", got.Len(), len(want))
			}
		})
	}
}

func TestAGuardianOfNothingReportsSignals(t *testing.T) {
	g := must(Start(0, nil, nil))
	defer g.Stop()
	_ = g.command.Process.Signal(unix.SIGTERM)
	if got := must(g.Next()); got != (Request{Topic: SawSignal, Value: int32(unix.SIGTERM)}) {
		t.Errorf("got %+v", got)
	}
}

func TestStartSaysWhyPtraceFailed(t *testing.T) {
	const beyondPIDMax = 1<<22 + 1
	if _, err := Start(beyondPIDMax, nil, nil); !errors.Is(err, unix.ESRCH) {
		t.Errorf("got %v", err)
	}
}
