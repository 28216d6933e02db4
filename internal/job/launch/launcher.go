package launch

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Main is the launcher. It must run on the first thread, which is the one under ptrace.
func Main(args []string) error {
	if len(args) < 3 {
		return errors.New("only mrtrace starts this")
	}
	var s settings
	fd, err := strconv.Atoi(args[0])
	if err := errors.Join(err, json.Unmarshal([]byte(args[1]), &s)); err != nil {
		return err
	}
	unix.CloseOnExec(fd)
	socket := os.NewFile(uintptr(fd), "mrtrace")
	failure := becomeJob(socket, s, args[2:])
	if json.NewEncoder(socket).Encode(failure) != nil {
		fmt.Fprintln(os.Stderr, "mrtrace:", failure)
	}
	os.Exit(failure.Code)
	return nil
}

func becomeJob(socket *os.File, s settings, command []string) *Failure {
	environment := ownEnvironment()[1:]
	// Yama lets a user's process trace only its descendants, and the guardian is a sibling.
	if os.Getuid() != 0 {
		_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(os.Getppid()), 0, 0, 0)
	}
	if err := s.User.become(); err != nil {
		return &Failure{ExitOwnFailure, fmt.Sprintf("can't run the job as user %d: %v; unset SUDO_UID to run it as root", s.User.UID, err)}
	}
	path, err := find(command[0])
	if err != nil {
		return explain(command[0], err, s.User != nil)
	}
	// If mrtrace has been killed, the job runs all the same.
	_ = json.NewEncoder(socket).Encode(Failure{})
	_, _ = socket.Read(make([]byte, 1))

	s.Signals.restore()
	err = syscall.Exec(path, command, environment)
	if errors.Is(err, unix.ENOEXEC) && !looksBinary(path) {
		err = syscall.Exec("/bin/sh", append([]string{"sh", path}, command[1:]...), environment)
	}
	if errors.Is(err, unix.ENOENT) {
		return &Failure{ExitNotFound, fmt.Sprintf("can't run %q: the interpreter or loader that it names does not exist; check its #! line", command[0])}
	}
	return explain(command[0], err, s.User != nil)
}

// find searches as execvp does.
func find(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, checkExecutable(name)
	}
	folders, isSet := os.LookupEnv("PATH")
	if !isSet {
		folders = "/bin:/usr/bin"
	}
	var reason error = unix.ENOENT
	for folder := range strings.SplitSeq(folders, ":") {
		path := cmp.Or(folder, ".") + string(filepath.Separator) + name
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			continue
		}
		if reason = checkExecutable(path); reason == nil {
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

func looksBinary(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, 128)
	n, _ := file.Read(start)
	return strings.ContainsRune(string(start[:n]), 0)
}

func explain(name string, err error, underSudo bool) *Failure {
	switch {
	case !errors.Is(err, unix.ENOENT):
		return &Failure{ExitNotExecutable, fmt.Sprintf("can't run %q: %v; check that it is an executable program for this machine", name, err)}
	case underSudo && !strings.Contains(name, "/"):
		return &Failure{ExitNotFound, fmt.Sprintf(`command %q not found; sudo resets PATH, so give its full path or use: sudo -E env PATH="$PATH" mrtrace run ...`, name)}
	}
	return &Failure{ExitNotFound, fmt.Sprintf("command %q not found; check its name and PATH, or give its full path", name)}
}
