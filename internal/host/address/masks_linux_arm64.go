package address

import (
	"math/bits"

	"golang.org/x/sys/unix"
)

const dataMask = 1<<56 - 1

// CodeMask has the bits that the address of code can have. A signature takes the others, and how many those are
// depends on how the kernel was built.
var CodeMask uint64 = 1<<addressBits() - 1

// addressBits goes by the first thread's stack, which is at the top of every process's addresses.
func addressBits() int {
	const atRandom = 25 // points into that stack
	vector, _ := unix.Auxv()
	for _, entry := range vector {
		if entry[0] == atRandom {
			return bits.Len64(uint64(entry[1]))
		}
	}
	return 48
}
