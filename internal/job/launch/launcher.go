package launch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// launcherSetting comes before the job's environment, and is for the launcher alone.
// The signal that Go preempts with could otherwise be left pending for the job.
const launcherSetting = "GODEBUG=asyncpreemptoff=1"

// shell runs a script that has no #! line.
const shell = "/bin/sh"

// settings are what the launcher has to put in place for the job.
type settings struct {
	Signals signalState
	User    *User // nil to stay who it is
}

// Main is the launcher. It must run on the first thread, which is the one under ptrace. Its
// arguments are the socket's number, the settings in JSON, and the command. It returns only if
// they are wrong.
func Main(args []string) error {
	if len(args) < 3 {
		return errors.New("only mrtrace starts this")
	}
	fd, fdErr := strconv.Atoi(args[0])
	var s settings
	settingsErr := json.Unmarshal([]byte(args[1]), &s)
	if err := errors.Join(fdErr, settingsErr); err != nil {
		return err
	}
	unix.CloseOnExec(fd)
	socket := os.NewFile(uintptr(fd), "mrtrace")

	failure := becomeJob(socket, s, args[2:])
	if err := json.NewEncoder(socket).Encode(failure); err != nil {
		fmt.Fprintln(os.Stderr, "mrtrace:", failure)
	}
	os.Exit(failure.Code)
	return nil
}

// becomeJob returns only if it fails.
func becomeJob(socket *os.File, s settings, command []string) *Failure {
	environment := ownEnvironment()[1:] // without launcherSetting
	name := command[0]
	underSudo := s.User != nil

	// Yama lets a user's process trace only its descendants, and the guardian is a sibling.
	if os.Getuid() != 0 {
		_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(os.Getppid()), 0, 0, 0)
	}
	if err := s.User.become(); err != nil {
		return failf(ExitOwnFailure,
			"can't run the job as user %d: %v; unset SUDO_UID to run it as root", s.User.UID, err)
	}
	path, err := lookPath(name)
	if err != nil {
		return explain(name, err, underSudo)
	}
	library := awaitStart(socket, path, environment)
	programEnvironment := withLibrary(environment, library, path)
	shellEnvironment := withLibrary(environment, library, shell)

	s.Signals.restore()
	err = syscall.Exec(path, command, programEnvironment)
	if errors.Is(err, unix.ENOEXEC) && !looksBinary(path) { // a script with no #! line
		err = syscall.Exec(shell, append([]string{"sh", path}, command[1:]...), shellEnvironment)
	}
	if errors.Is(err, unix.ENOENT) {
		return failf(ExitNotFound,
			"can't run %q: the interpreter or loader that it names does not exist; check its #! line", name)
	}
	return explain(name, err, underSudo)
}

// awaitStart says that the launcher is ready, and waits for Job.Start. It returns the library to
// preload, if any. If mrtrace has been killed, the job runs all the same.
func awaitStart(socket *os.File, program string, environment []string) (library string) {
	requests := json.NewDecoder(socket)
	var reply Failure
	for {
		_ = json.NewEncoder(socket).Encode(reply)
		var next request
		if err := requests.Decode(&next); err != nil {
			return ""
		}
		if next.Library == "" {
			return library
		}
		err := checkPreload(next.Library, program, environment)
		if errors.Is(err, errUnknownFormat) && !looksBinary(program) {
			err = checkPreload(next.Library, shell, environment)
		}
		if err != nil {
			reply.Message = err.Error()
			continue
		}
		reply.Message = ""
		library = next.Library
	}
}

// lookPath searches as execvp does. exec.LookPath has no default for PATH, and does not tell a
// file that can't be run from none.
func lookPath(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, checkExecutable(name)
	}
	folders, isSet := os.LookupEnv("PATH")
	if !isSet {
		folders = "/bin:/usr/bin"
	}
	var reason error = unix.ENOENT
	for folder := range strings.SplitSeq(folders, ":") {
		path := cmp.Or(folder, ".") + "/" + name
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			continue
		}
		reason = checkExecutable(path)
		if reason == nil {
			return path, nil
		}
	}
	return "", reason
}

func checkExecutable(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return unix.EISDIR
	}
	return unix.Access(path, unix.X_OK)
}

// looksBinary reports whether a file has a zero byte near its start.
func looksBinary(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, 128)
	n, _ := file.Read(start)
	return bytes.IndexByte(start[:n], 0) >= 0
}

// explain gives the cause and the fix for a command that can't be run.
func explain(name string, err error, underSudo bool) *Failure {
	switch {
	case !errors.Is(err, unix.ENOENT):
		return failf(ExitNotExecutable,
			"can't run %q: %v; check that it is an executable program for this machine", name, err)
	case underSudo && !strings.Contains(name, "/"):
		return failf(ExitNotFound, "command %q not found; sudo resets PATH, so give its full path or use: "+
			`sudo -E env PATH="$PATH" mrtrace run ...`, name)
	default:
		return failf(ExitNotFound, "command %q not found; check its name and PATH, or give its full path", name)
	}
}

func failf(code int, format string, args ...any) *Failure {
	return &Failure{Code: code, Message: fmt.Sprintf(format, args...)}
}
