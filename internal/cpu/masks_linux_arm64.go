package cpu

const dataMask = 1<<56 - 1

// CodeMask has the bits that the address of code can have. A signature takes the others, and how many those are
// depends on the processor and on how the kernel was built.
var CodeMask = stripSignature(1<<55 - 1)

func stripSignature(pointer uint64) uint64
