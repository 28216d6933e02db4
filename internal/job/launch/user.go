package launch

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
)

// User is one on whose behalf root acts.
type User struct {
	UID, GID int
	Groups   []int
	name     string
	home     string
}

// InvokingUser returns nil unless mrtrace is root by way of sudo.
func InvokingUser() *User {
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	if os.Getuid() != 0 || uidErr != nil || gidErr != nil || uid <= 0 || gid < 0 {
		return nil
	}
	u := &User{UID: uid, GID: gid, name: os.Getenv("SUDO_USER"), home: os.Getenv("SUDO_HOME")}
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		groups, _ := account.GroupIds()
		u.Groups, u.name, u.home = numbers(groups), account.Username, account.HomeDir
	}
	// A cluster's accounts are seldom in /etc/passwd, but the user's shell knows them.
	if shell, found := ancestorOwnedBy(uid); found {
		status, _ := os.ReadFile("/proc/" + strconv.Itoa(shell.PID) + "/status")
		_, rest, _ := strings.Cut(string(status), "\nGroups:")
		groups, _, _ := strings.Cut(rest, "\n")
		u.Groups = numbers(strings.Fields(groups))
		environment, _ := shell.Environ()
		if i := slices.IndexFunc(environment, func(entry string) bool { return strings.HasPrefix(entry, "HOME=") }); i >= 0 && u.home == "" {
			u.home = strings.TrimPrefix(environment[i], "HOME=")
		}
	}
	return u
}

// LookupUser takes a name, or UID or UID:GID for an account that only a directory service knows.
func LookupUser(text string) (*User, error) {
	name, group, hasGroup := strings.Cut(text, ":")
	account, err := user.Lookup(name)
	if err != nil {
		account, err = user.LookupId(name)
	}
	var groups []string
	if err != nil {
		account = &user.User{Uid: name}
	} else {
		groups, _ = account.GroupIds()
	}
	if hasGroup {
		account.Gid = group
	}
	ids := numbers([]string{account.Uid, account.Gid})
	if len(ids) < 2 || ids[0] < 0 || ids[1] < 0 {
		return nil, fmt.Errorf("the user %q is not known here; give UID:GID", text)
	}
	u := &User{UID: ids[0], GID: ids[1], Groups: numbers(groups)}
	if out, err := exec.Command("id", "-G", account.Uid).Output(); err == nil {
		u.Groups = numbers(strings.Fields(string(out)))
	}
	return u, nil
}

func numbers(texts []string) (list []int) {
	for _, text := range texts {
		if number, err := strconv.Atoi(text); err == nil {
			list = append(list, number)
		}
	}
	return list
}

func ancestorOwnedBy(uid int) (procfs.Proc, bool) {
	for pid := os.Getppid(); pid > 1; {
		p, err := procfs.NewProc(pid)
		if err != nil {
			break
		}
		if status, err := p.NewStatus(); err == nil && status.UIDs[0] == uint64(uid) && status.UIDs[1] == uint64(uid) {
			return p, true
		}
		stat, _ := p.Stat()
		pid = stat.PPID
	}
	return procfs.Proc{}, false
}

// environment gives back the user's name and home where sudo has put in root's.
func (u *User) environment(entries []string) []string {
	if u == nil {
		return entries
	}
	rootHome := "/root"
	if root, err := user.LookupId("0"); err == nil {
		rootHome = root.HomeDir
	}
	for i, entry := range entries {
		switch name, value, _ := strings.Cut(entry, "="); {
		case (name == "USER" || name == "LOGNAME") && value == "root" && u.name != "":
			entries[i] = name + "=" + u.name
		case name == "HOME" && value == rootHome && u.home != "":
			entries[i] = name + "=" + u.home
		}
	}
	return entries
}

func (u *User) become() error {
	if u == nil {
		return nil
	}
	if err := syscall.Setgroups(u.Groups); err != nil {
		return err
	}
	if err := syscall.Setgid(u.GID); err != nil {
		return err
	}
	return syscall.Setuid(u.UID)
}
