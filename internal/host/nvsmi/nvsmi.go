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

// Query runs nvidia-smi, which can take seconds, and hangs with a hung driver.
func Query() (*Totals, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "nvidia-smi", "-q", "-x").Output()
	if err != nil {
		return nil, fmt.Errorf("nvidia-smi -q -x: %w", err)
	}
	return parse(out)
}

// size is such as "81559 MiB". "N/A" is 0.
type size int64

func (s *size) UnmarshalText(text []byte) error {
	n, _ := units.ParseBytes(string(text))
	*s = size(n)
	return nil
}

type usage struct {
	Total size `xml:"total"`
	Used  size `xml:"used"`
}

func parse(out []byte) (*Totals, error) {
	var log struct {
		GPUs []struct {
			Memory    usage `xml:"fb_memory_usage"`
			BAR1      usage `xml:"bar1_memory_usage"`
			Processes []struct {
				PID  int  `xml:"pid"`
				Used size `xml:"used_memory"`
			} `xml:"processes>process_info"`
		} `xml:"gpu"`
	}
	if err := xml.Unmarshal(out, &log); err != nil {
		return nil, fmt.Errorf("reading nvidia-smi's answer: %w", err)
	} else if len(log.GPUs) == 0 {
		return nil, errors.New("nvidia-smi lists no GPU")
	}
	t := &Totals{ByPID: map[int]Process{}}
	for _, gpu := range log.GPUs {
		t.Used += int64(gpu.Memory.Used)
		t.Total += int64(gpu.Memory.Total)
		t.BAR1Used += int64(gpu.BAR1.Used)
		t.BAR1Total += int64(gpu.BAR1.Total)
		for _, process := range gpu.Processes {
			p, free := t.ByPID[process.PID], int64(gpu.Memory.Total-gpu.Memory.Used)
			if p.Used += int64(process.Used); p.Limit == 0 || free < p.Headroom {
				p.Limit, p.Headroom = int64(gpu.Memory.Total), free
			}
			t.ByPID[process.PID] = p
		}
	}
	return t, nil
}
