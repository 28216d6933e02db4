package rdma

import (
	"context"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

const devinfoTimeout = 30 * time.Second

// RegionLimits returns the most regions that each device takes, by its name.
// Only a program with the vendor's library can ask, so the result is empty without ibv_devinfo.
func RegionLimits() map[string]int64 {
	ctx, cancel := context.WithTimeout(context.Background(), devinfoTimeout)
	defer cancel()
	output, _ := exec.CommandContext(ctx, "ibv_devinfo", "-v").Output() // it may fail after some devices
	return parseRegionLimits(string(output))
}

// parseRegionLimits reads the output of `ibv_devinfo -v`.
func parseRegionLimits(output string) map[string]int64 {
	limits := map[string]int64{}
	var device string
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		value = strings.TrimSpace(value)
		switch name {
		case "hca_id":
			device = value
		case "max_mr":
			if limit, err := strconv.ParseInt(value, 10, 64); err == nil && limit > 0 {
				limits[device] = limit
			}
		}
	}
	return limits
}
