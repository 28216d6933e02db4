// Package launch starts a job as if mrtrace were not there: with the same
// descriptors, limits, environment and signal settings, and under sudo as the
// invoking user.
//
// A copy of mrtrace, the launcher, is forked before anything else is set up. It waits, and then
// becomes the job. So mrtrace calls [Prepare], sets up its tracing, and calls [Job.Relay],
// perhaps [Job.Preload], and [Job.Start] and [Job.Wait]; the launcher runs [Main].
//
// The package needs Linux.
package launch

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// Name is the launcher's program name.
const Name = "mrt-launcher"

// The exit codes of env(1).
const (
	ExitOwnFailure    = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
)

// exitBySignal plus its number is a shell's exit code for a process that a signal has ended.
const exitBySignal = 128

// Failure is a command that could not be started. The launcher sends one with a Code of 0 to say
// that it is ready, and to answer [Job.Preload].
type Failure struct {
	Code    int // for mrtrace to exit with
	Message string
}

// Error returns the message.
func (f *Failure) Error() string { return f.Message }

// Job is a launcher that is waiting, or the job that it has become. Call either Abandon, or Start
// and then Wait. Any goroutine may call PID.
type Job struct {
	process   *os.Process
	socket    *os.File      // to the launcher
	replies   *json.Decoder // of Failures, from the socket
	inherited []int         // mrtrace's copies of the job's descriptors
	status    syscall.WaitStatus

	sawInterrupt atomic.Bool // mrtrace itself has had a SIGINT
}

// Prepare forks the launcher, and checks that it can find the command. If it can't, the error is a
// [*Failure]. The job will run as user, unless that is nil.
func Prepare(command []string, user *User) (*Job, error) {
	inherited := inheritedDescriptors()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fds[0]), "launcher")
	process, err := forkLauncher(fds[1], command, user)
	_ = unix.Close(fds[1])
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting the launcher: %w", err), socket.Close())
	}
	// Mrtrace's other children are not to have them.
	for _, fd := range inherited {
		unix.CloseOnExec(fd)
	}

	j := &Job{process: process, socket: socket, replies: json.NewDecoder(socket), inherited: inherited}
	if err := j.awaitReady(); err != nil {
		j.Abandon()
		return nil, err
	}
	return j, nil
}

func forkLauncher(socket int, command []string, user *User) (*os.Process, error) {
	encoded, err := json.Marshal(settings{Signals: signalsAtStart(), User: user})
	if err != nil {
		return nil, err
	}
	// The socket keeps its number, so that it displaces none of the job's descriptors.
	if _, err := unix.FcntlInt(uintptr(socket), unix.F_SETFD, 0); err != nil {
		return nil, err
	}
	args := append([]string{Name, strconv.Itoa(socket), string(encoded)}, command...)
	pid, err := syscall.ForkExec("/proc/self/exe", args, &syscall.ProcAttr{
		Env:   append([]string{launcherSetting}, user.environment(ownEnvironment())...),
		Files: []uintptr{0, 1, 2},
	})
	if err != nil {
		return nil, err
	}
	return os.FindProcess(pid)
}

func (j *Job) awaitReady() error {
	var reply Failure
	if err := j.replies.Decode(&reply); err != nil {
		return &Failure{ExitOwnFailure, "the launcher ended before it could start the job"}
	}
	if reply.Code != 0 {
		return &reply
	}
	return nil
}

// PID is the job's process id.
func (j *Job) PID() int { return j.process.Pid }

// Abandon ends a launcher that was not started.
func (j *Job) Abandon() {
	_ = j.process.Kill()
	_, _ = j.process.Wait()
	_ = j.socket.Close()
}

// Start lets the launcher become the job. Mrtrace gives up its copies of the job's descriptors, all
// but standard error, or a peer would not notice when the job closes one.
func (j *Job) Start() {
	_ = json.NewEncoder(j.socket).Encode(request{})
	for _, fd := range j.inherited {
		_ = unix.Close(fd)
	}
	giveUpInputAndOutput()
}

// Wait waits for the job's first process, and returns its exit code as a shell would. If exec has
// failed, the error is a [*Failure].
func (j *Job) Wait() (int, error) {
	defer j.socket.Close()
	var failure Failure
	execFailed := j.replies.Decode(&failure) == nil // a good exec closes the socket
	state, err := j.process.Wait()
	if err != nil {
		return ExitOwnFailure, err
	}
	if execFailed {
		return failure.Code, &failure
	}
	j.status = state.Sys().(syscall.WaitStatus)
	if j.status.Signaled() {
		return exitBySignal + int(j.status.Signal()), nil
	}
	return state.ExitCode(), nil
}

// WaitStatus is how the job ended, as wait(2) gives it. It is valid once Wait has returned.
func (j *Job) WaitStatus() uint32 { return uint32(j.status) }

// WasInterrupted reports whether a SIGINT that mrtrace had too has ended the job, as Ctrl-C does.
func (j *Job) WasInterrupted() bool {
	return j.sawInterrupt.Load() && j.status.Signaled() && j.status.Signal() == unix.SIGINT
}

// DieOfInterrupt ends this process by SIGINT. A shell leaves its loop only if its child has ended in that way.
func DieOfInterrupt() {
	signal.Reset(unix.SIGINT)
	runtime.LockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGINT)
}
