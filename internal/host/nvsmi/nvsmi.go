// Package nvsmi asks nvidia-smi how much GPU memory is in use.
package nvsmi

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/units"
)

// Totals are in bytes, for all GPUs together.
type Totals struct {
	Used, Total         int64
	BAR1Used, BAR1Total int64
	ByPID               map[int]Process
}

// Process is what one process uses. Memory and BAR1 are each those of the fullest GPU, or MIG instance, that it is on.
type Process struct {
	Used         int64
	Memory, BAR1 Room
}

// Room is a limit, and what is free of it.
type Room struct{ Limit, Headroom int64 }

// takeIfFuller passes over a GPU that does not say.
func (r *Room) takeIfFuller(u usage) {
	free := int64(u.Total - u.Reserved - u.Used)
	if u.Total > 0 && (r.Limit == 0 || free < r.Headroom) {
		*r = Room{Limit: int64(u.Total), Headroom: free}
	}
}

// Installed reports whether there is an nvidia-smi to ask.
func Installed() bool {
	_, err := exec.LookPath("nvidia-smi")
	return err == nil
}

// patience bounds a query, as nvidia-smi hangs with a hung driver.
const patience = 30 * time.Second

// query runs nvidia-smi, which can take seconds. It fails if that does, or lists no GPU.
func query() (*Totals, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, "nvidia-smi", "-q", "-x").Output()
	if err != nil {
		return nil, fmt.Errorf("nvidia-smi -q -x: %w", err)
	}
	return parse(out)
}

// answer is the part of `nvidia-smi -q -x` that is read.
type answer struct {
	GPUs []gpu `xml:"gpu"`
}

type gpu struct {
	memories
	Instances []instance `xml:"mig_devices>mig_device"`
	Processes []struct {
		PID      int    `xml:"pid"`
		Instance string `xml:"gpu_instance_id"`
		Used     size   `xml:"used_memory"`
	} `xml:"processes>process_info"`
}

type instance struct {
	memories
	ID string `xml:"gpu_instance_id"`
}

type memories struct {
	Memory usage `xml:"fb_memory_usage"`
	BAR1   usage `xml:"bar1_memory_usage"`
}

type usage struct {
	Total    size `xml:"total"`
	Reserved size `xml:"reserved"` // by the driver
	Used     size `xml:"used"`
}

// size is such as "81559 MiB". Words, such as "N/A", are 0.
type size int64

func (s *size) UnmarshalText(text []byte) error {
	n, _ := units.ParseBytes(string(text))
	*s = size(n)
	return nil
}

func parse(out []byte) (*Totals, error) {
	var parsed answer
	if err := xml.Unmarshal(out, &parsed); err != nil {
		return nil, fmt.Errorf("reading nvidia-smi's answer: %w", err)
	}
	if len(parsed.GPUs) == 0 {
		return nil, errors.New("nvidia-smi lists no GPU")
	}
	totals := &Totals{ByPID: map[int]Process{}}
	for _, g := range parsed.GPUs {
		totals.add(g)
	}
	return totals, nil
}

func (t *Totals) add(g gpu) {
	byInstance := map[string]memories{} // the compute instances of one share its memory
	for _, i := range g.Instances {
		byInstance[i.ID] = i.memories
	}
	parts := []memories{g.memories}
	if g.Memory.Total == 0 { // under MIG, only root may see the whole
		parts = slices.Collect(maps.Values(byInstance))
	}
	for _, part := range parts {
		t.Used += int64(part.Memory.Used)
		t.Total += int64(part.Memory.Total)
		t.BAR1Used += int64(part.BAR1.Used)
		t.BAR1Total += int64(part.BAR1.Total)
	}

	for _, listed := range g.Processes {
		own, isInInstance := byInstance[listed.Instance]
		if !isInInstance {
			own = g.memories
		}
		p := t.ByPID[listed.PID]
		p.Used += int64(listed.Used)
		p.Memory.takeIfFuller(own.Memory)
		p.BAR1.takeIfFuller(own.BAR1)
		t.ByPID[listed.PID] = p
	}
}
