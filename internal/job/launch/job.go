// Package launch starts a job as if mrtrace were not there: with the same
// descriptors, limits, environment and signal settings, and under sudo as the
// invoking user.
//
// A copy of mrtrace, the launcher, is forked before anything else is set up.
// It waits, and then becomes the job.
package launch

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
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

// ownSetting comes before the job's environment, and is for the launcher alone.
// The signal that Go preempts with could otherwise be left pending for the job.
const ownSetting = "GODEBUG=asyncpreemptoff=1"

// settings go to the launcher.
type settings struct {
	Signals signalState
	User    *User
}

// Failure is a command that could not be started.
type Failure struct {
	Code    int
	Message string
}

func (f *Failure) Error() string { return f.Message }

// Job is a launcher that is waiting, or the job that it has become.
type Job struct {
	process   *os.Process
	socket    *os.File
	replies   *json.Decoder
	inherited []int
	status    syscall.WaitStatus
}

// Prepare forks the launcher, and checks that it can find the command. User may be nil.
func Prepare(command []string, user *User) (*Job, error) {
	inherited := inheritedDescriptors()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	j := &Job{socket: os.NewFile(uintptr(fds[0]), "launcher")}
	j.replies = json.NewDecoder(j.socket)
	arguments, err := json.Marshal(settings{Signals: signalsAtStart(), User: user})
	if err == nil {
		// The socket keeps its number, so that it displaces none of the job's descriptors.
		_, err = unix.FcntlInt(uintptr(fds[1]), unix.F_SETFD, 0)
	}
	var pid int
	if err == nil {
		pid, err = syscall.ForkExec("/proc/self/exe", append([]string{Name, strconv.Itoa(fds[1]), string(arguments)}, command...),
			&syscall.ProcAttr{Env: append([]string{ownSetting}, user.environment(ownEnvironment())...), Files: []uintptr{0, 1, 2}})
	}
	_ = unix.Close(fds[1])
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting the launcher: %w", err), j.socket.Close())
	}
	j.process, _ = os.FindProcess(pid)
	for _, fd := range inherited {
		unix.CloseOnExec(fd)
	}
	j.inherited = inherited

	var reply Failure
	if err := j.replies.Decode(&reply); err != nil {
		reply = Failure{ExitOwnFailure, "the launcher ended before it could start the job"}
	}
	if reply.Code != 0 {
		j.Abandon()
		return nil, &reply
	}
	return j, nil
}

// inheritedDescriptors lists those beyond the standard streams. Go opens its own close-on-exec.
func inheritedDescriptors() (fds []int) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > unix.Stderr && err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}

// PID is the job's process id.
func (j *Job) PID() int { return j.process.Pid }

// Abandon ends a launcher that was not started.
func (j *Job) Abandon() {
	_ = j.process.Kill()
	_, _ = j.process.Wait()
	_ = j.socket.Close()
}

// Start lets the launcher become the job. Mrtrace gives up its copies of the
// job's descriptors, or a peer would not notice when the job closes one.
func (j *Job) Start() {
	_, _ = j.socket.Write([]byte{1})
	for _, fd := range j.inherited {
		_ = unix.Close(fd)
	}
	if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		_ = errors.Join(unix.Dup3(null, unix.Stdin, 0), unix.Dup3(null, unix.Stdout, 0), unix.Close(null))
	}
}

// inOurGroup reports whether a signal to mrtrace's process group reaches the job.
func (j *Job) inOurGroup() bool {
	group, err := unix.Getpgid(j.PID())
	return err == nil && group == unix.Getpgrp()
}

// Wait returns the job's exit code as a shell would, or a *Failure if exec failed.
func (j *Job) Wait() (int, error) {
	defer j.socket.Close()
	var failure Failure
	execFailed := j.replies.Decode(&failure) == nil // a good exec closes the socket
	state, err := j.process.Wait()
	if err != nil {
		return ExitOwnFailure, err
	} else if execFailed {
		return failure.Code, &failure
	}
	if j.status = state.Sys().(syscall.WaitStatus); j.status.Signaled() {
		return 128 + int(j.status.Signal()), nil
	}
	return state.ExitCode(), nil
}

// WaitStatus is how the job ended, once Wait has returned.
func (j *Job) WaitStatus() uint32 { return uint32(j.status) }

// ownEnvironment is as the process was given it. os.Environ drops duplicates, and under file capabilities has a GOTRACEBACK of Go's own.
func ownEnvironment() []string {
	raw, err := os.ReadFile("/proc/self/environ")
	if err != nil || len(raw) == 0 {
		return slices.DeleteFunc(os.Environ(), func(entry string) bool { return entry == "GOTRACEBACK=none" })
	}
	return strings.Split(strings.TrimSuffix(string(raw), "\x00"), "\x00")
}
