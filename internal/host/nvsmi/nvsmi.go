// Package nvsmi asks nvidia-smi how much GPU memory is in use.
package nvsmi

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/mrtrace/mrtrace/internal/units"
)

// Totals are in bytes, for all GPUs together.
type Totals struct {
	Used, Total         int64
	BAR1Used, BAR1Total int64
	ByPID               map[int]Process
}

// Process is what one process uses, and the size and free memory of the fullest GPU that it is on.
type Process struct{ Used, Limit, Headroom int64 }

// Installed reports whether there is an nvidia-smi to ask.
func Installed() bool {
	_, err := exec.LookPath("nvidia-smi")
	return err == nil
}

// patience bounds a query, as nvidia-smi hangs with a hung driver.
const patience = 30 * time.Second

// Query runs nvidia-smi, which can take seconds. It fails if that does, or lists no GPU.
func Query() (*Totals, error) {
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
	Memory    usage `xml:"fb_memory_usage"`
	BAR1      usage `xml:"bar1_memory_usage"`
	Processes []struct {
		PID  int  `xml:"pid"`
		Used size `xml:"used_memory"`
	} `xml:"processes>process_info"`
}

type usage struct {
	Total size `xml:"total"`
	Used  size `xml:"used"`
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
	t.Used += int64(g.Memory.Used)
	t.Total += int64(g.Memory.Total)
	t.BAR1Used += int64(g.BAR1.Used)
	t.BAR1Total += int64(g.BAR1.Total)

	free := int64(g.Memory.Total - g.Memory.Used)
	for _, listed := range g.Processes {
		p := t.ByPID[listed.PID]
		p.Used += int64(listed.Used)
		if isFullest := p.Limit == 0 || free < p.Headroom; isFullest {
			p.Limit = int64(g.Memory.Total)
			p.Headroom = free
		}
		t.ByPID[listed.PID] = p
	}
}
