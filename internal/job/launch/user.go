package launch

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/mrtrace/mrtrace/internal/host/proc"
)

// User is one on whose behalf root acts.
type User struct {
	UID, GID int
	Groups   []int // the supplementary ones

	name, home string // "" if not known
}

// InvokingUser returns the user who ran sudo, or nil unless mrtrace is root by way of sudo.
func InvokingUser() *User {
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	namesAUser := uidErr == nil && gidErr == nil && uid > 0 && gid >= 0
	if os.Getuid() != 0 || !namesAUser {
		return nil
	}
	u := &User{UID: uid, GID: gid, name: os.Getenv("SUDO_USER"), home: os.Getenv("SUDO_HOME")}
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		u.Groups = groupsOfAccount(account)
		u.name = account.Username
		u.home = account.HomeDir
	}
	// A cluster's accounts are seldom in /etc/passwd, but the user's shell knows them.
	if shell, found := ancestorOwnedBy(uid); found {
		u.Groups = groupsOfProcess(shell)
		if u.home == "" {
			u.home = homeOfProcess(shell)
		}
	}
	return u
}

// LookupUser takes a name or a UID. For an account that only a directory service knows, it takes UID:GID.
func LookupUser(text string) (*User, error) {
	name, group, hasGroup := strings.Cut(text, ":")
	account, err := user.Lookup(name)
	if err != nil {
		account, err = user.LookupId(name)
	}
	var groups []int
	if err == nil {
		groups = groupsOfAccount(account)
	} else {
		account = &user.User{Uid: name}
	}
	if hasGroup {
		account.Gid = group
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	if uidErr != nil || gidErr != nil || uid < 0 || gid < 0 {
		return nil, fmt.Errorf("the user %q is not known here; give UID:GID", text)
	}
	// id can ask a directory service, which a static binary can't.
	if out, err := exec.Command("id", "-G", account.Uid).Output(); err == nil {
		groups = parseIDs(strings.Fields(string(out)))
	}
	return &User{UID: uid, GID: gid, Groups: groups}, nil
}

// parseIDs leaves out what is not a number.
func parseIDs(texts []string) []int {
	var ids []int
	for _, text := range texts {
		if id, err := strconv.Atoi(text); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

func groupsOfAccount(account *user.User) []int {
	groups, _ := account.GroupIds()
	return parseIDs(groups)
}

func groupsOfProcess(p procfs.Proc) []int {
	credentials, _ := proc.Task(p.PID).Credentials()
	return credentials.Groups
}

func homeOfProcess(p procfs.Proc) string {
	environment, _ := p.Environ()
	for _, entry := range environment {
		if home, found := strings.CutPrefix(entry, "HOME="); found {
			return home
		}
	}
	return ""
}

// ancestorOwnedBy finds the nearest ancestor that has uid as its real and its effective user.
func ancestorOwnedBy(uid int) (_ procfs.Proc, found bool) {
	for pid := os.Getppid(); pid > 1; {
		p, err := procfs.NewProc(pid)
		if err != nil {
			break
		}
		status, err := p.NewStatus()
		if err == nil && status.UIDs[0] == uint64(uid) && status.UIDs[1] == uint64(uid) {
			return p, true
		}
		stat, _ := p.Stat()
		pid = stat.PPID
	}
	return procfs.Proc{}, false
}

// environment gives back the user's name and home where sudo has put in root's. It changes entries
// in place, and returns them. If u is nil, it changes nothing.
func (u *User) environment(entries []string) []string {
	if u == nil {
		return entries
	}
	rootHome := "/root"
	if root, err := user.LookupId("0"); err == nil {
		rootHome = root.HomeDir
	}
	for i, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		isRootName := (name == "USER" || name == "LOGNAME") && value == "root"
		isRootHome := name == "HOME" && value == rootHome
		switch {
		case isRootName && u.name != "":
			entries[i] = name + "=" + u.name
		case isRootHome && u.home != "":
			entries[i] = name + "=" + u.home
		}
	}
	return entries
}
