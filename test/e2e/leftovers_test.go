package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// kernelObject is a program, a map or a link. Other tracers have theirs at the same time, so only ids tell.
type kernelObject struct {
	sort string
	id   uint32
}

var idInFDInfo = regexp.MustCompile(`(?m)^(prog|map|link)_id:\s+(\d+)$`)

func kernelObjectsOf(pid int) (objects []kernelObject) {
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))) {
		info, _ := os.ReadFile(path)
		for _, match := range idInFDInfo.FindAllStringSubmatch(string(info), -1) {
			objects = append(objects, kernelObject{match[1], uint32(must(strconv.Atoi(match[2])))})
		}
	}
	return objects
}

func (o kernelObject) exists() bool {
	var opened io.Closer
	var err error
	switch o.sort {
	case "prog":
		opened, err = ebpf.NewProgramFromID(ebpf.ProgramID(o.id))
	case "map":
		opened, err = ebpf.NewMapFromID(ebpf.MapID(o.id))
	default:
		opened, err = link.NewFromID(link.ID(o.id))
	}
	if err == nil {
		_ = opened.Close()
	}
	return !errors.Is(err, os.ErrNotExist)
}

func TestNothingStaysInTheKernel(t *testing.T) {
	untraced := command(t, fixture("interactive")).start()
	original := verbsCode(t, untraced.order().pid)
	for _, c := range []struct {
		name             string
		attached, killed bool
	}{{"run", false, false}, {"run, killed", false, true}, {"attach", true, false}, {"attach, killed", true, true}} {
		t.Run(c.name, func(t *testing.T) {
			// The job outlives the command that `run` waits for.
			job := traced(t, "sh", "-c", `exec 3<&0; "$0" <&3 & trap exit TERM; wait`, fixture("interactive"))
			tracer := job
			if c.attached {
				job = command(t, fixture("interactive")).start()
				job.order()
				tracer = attach(job)
			} else {
				job.start()
			}
			pid := job.order("aar").pid
			objects, helpers := kernelObjectsOf(tracer.Process.Pid), childrenOf(tracer.Process.Pid)
			for _, sort := range []string{"prog", "map", "link"} {
				if !slices.ContainsFunc(objects, func(o kernelObject) bool { return o.sort == sort && o.exists() }) {
					t.Fatalf("no %s is among %v", sort, objects)
				}
			}
			if slices.Equal(verbsCode(t, pid), original) {
				t.Fatal("the job has no breakpoints")
			}
			helpers = slices.DeleteFunc(helpers, func(pid int) bool { return statusField(pid, "Name") == "sh" })

			_ = tracer.Process.Signal(map[bool]syscall.Signal{true: syscall.SIGKILL, false: syscall.SIGTERM}[c.killed])
			_ = tracer.Wait()
			eventually(t, "the kernel's objects to go", func() bool { return !slices.ContainsFunc(objects, kernelObject.exists) })
			eventually(t, "the guardian to go", func() bool {
				return !slices.ContainsFunc(helpers, func(pid int) bool { return state(pid) != "" && state(pid) != "Z" })
			})
			if !slices.Equal(verbsCode(t, pid), original) || statusField(pid, "TracerPid") != "0" {
				t.Error("the job is left with a breakpoint, or under ptrace")
			}
			if tr := job.order("ar"); tr.acquired != 3 {
				t.Errorf("afterwards the job has %+v", tr)
			}
		})
	}
}
