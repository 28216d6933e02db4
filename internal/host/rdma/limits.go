package rdma

import (
	"context"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

const devinfoTimeout = 30 * time.Second

// Limits are one device's, by their names in struct ibv_device_attr, such as max_mr. Those that are 0 are left out.
type Limits map[string]int64

// DeviceLimits returns those of each device, by its name.
// Only a program with the vendor's library can ask, so the result is empty without ibv_devinfo.
func DeviceLimits() map[string]Limits {
	ctx, cancel := context.WithTimeout(context.Background(), devinfoTimeout)
	defer cancel()
	output, _ := exec.CommandContext(ctx, "ibv_devinfo", "-v").Output() // it may fail after some devices
	return parseLimits(string(output))
}

// parseLimits reads the output of `ibv_devinfo -v`.
func parseLimits(output string) map[string]Limits {
	limits := map[string]Limits{}
	var device string
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		value = strings.TrimSpace(value)
		if name == "hca_id" {
			device = value
			limits[device] = Limits{}
		}
		limit, err := strconv.ParseInt(value, 10, 64)
		if device != "" && strings.HasPrefix(name, "max_") && err == nil && limit > 0 {
			limits[device][name] = limit
		}
	}
	return limits
}
