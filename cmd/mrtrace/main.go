// Mrtrace finds the line that leaks RDMA, CUDA or host memory in a running job.
package main

import (
	"os"

	"github.com/mrtrace/mrtrace/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
