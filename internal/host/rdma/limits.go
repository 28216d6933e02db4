package rdma

import (
	"context"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// RegionLimits returns the most regions that each device takes. Only a
// program with the vendor's library can ask, so it is empty without ibv_devinfo.
func RegionLimits() map[string]int64 {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "ibv_devinfo", "-v").Output()
	limits, device := map[string]int64{}, ""
	for line := range strings.Lines(string(out)) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), ":"); name {
		case "hca_id":
			device = strings.TrimSpace(value)
		case "max_mr":
			if limit, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64); err == nil && limit > 0 {
				limits[device] = limit
			}
		}
	}
	return limits
}
