#include "textflag.h"

// func stripSignature(pointer uint64) uint64
TEXT ·stripSignature(SB), NOSPLIT|NOFRAME, $0-16
	MOVD	LR, R1
	MOVD	pointer+0(FP), LR
	HINT	$7 // xpaclri, which does nothing on a processor that can't sign
	MOVD	LR, ret+8(FP)
	MOVD	R1, LR
	RET
