// Takes snapshots of its own stack in frames of many shapes, and prints each as a line of JSON:
// the registers, the stack's bytes, the mapped code, and the return addresses as libgcc's unwinder finds them.
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unwind.h>

#define FUNCTION __attribute__((noinline, noclone, used))
// After a call, this keeps it from becoming a jump.
#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

// save_registers stores, by DWARF's numbers, the registers that its caller has once it has returned.
void save_registers(unsigned long into[17]);
__asm__(".text; save_registers: mov %rbx, 3*8(%rdi); mov %rbp, 6*8(%rdi); lea 8(%rsp), %rax; mov %rax, 7*8(%rdi)\n"
	"mov %r12, 12*8(%rdi); mov %r13, 13*8(%rdi); mov %r14, 14*8(%rdi); mov %r15, 15*8(%rdi)\n"
	"mov (%rsp), %rax; mov %rax, 16*8(%rdi); ret");

// The first instruction of trap faults, so the byte before the interrupted address is not in the function.
void trap(void);
__asm__(".text; nop; trap: .cfi_startproc; ud2; .cfi_endproc");

static _Unwind_Reason_Code print_frame(struct _Unwind_Context *context, void *separator)
{
	int interrupted;
	unsigned long pc = _Unwind_GetIPInfo(context, &interrupted);
	if (pc)
		printf("%s{\"PC\":%lu,\"Interrupted\":%s}", *(char **)separator, pc, interrupted ? "true" : "false");
	*(char **)separator = ",";
	return _URC_NO_REASON;
}

// print_mappings prints the code, and returns the end of the mapping that has the stack.
static unsigned long print_mappings(unsigned long sp)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[4352], permissions[5], path[4096], *separator = "";
	unsigned long start, end, offset, stack_end = 0;
	while (fgets(line, sizeof line, maps)) {
		int fields = sscanf(line, "%lx-%lx %4s %lx %*s %*s %4095[^\n]", &start, &end, permissions, &offset, path);
		if (start <= sp && sp < end)
			stack_end = end;
		if (fields == 5 && permissions[2] == 'x' && path[0] == '/') {
			printf("%s{\"Start\":%lu,\"End\":%lu,\"Offset\":%lu,\"Path\":\"%s\"}", separator, start, end, offset, path);
			separator = ",";
		}
	}
	fclose(maps);
	return stack_end;
}

FUNCTION void snapshot(const char *name)
{
	unsigned long registers[17] = {0};
	save_registers(registers);
	printf("{\"Name\":\"%s\",\"Registers\":[", name);
	for (int i = 0; i < 17; i++)
		printf("%s%lu", i ? "," : "", registers[i]);
	printf("],\"Code\":[");
	unsigned long stack_end = print_mappings(registers[7]);
	printf("],\"Stack\":[");
	for (unsigned long at = registers[7]; at < stack_end; at += 8)
		printf("%s%lu", at == registers[7] ? "" : ",", *(unsigned long *)at);
	printf("],\"Libgcc\":[");
	char *separator = "";
	_Unwind_Backtrace(print_frame, &separator);
	printf("]}\n");
}

FUNCTION void recursive(const char *name, int depth)
{
	if (depth)
		recursive(name, depth - 1);
	else
		snapshot(name);
	USE(name);
}

FUNCTION void with_alloca(int size)
{
	char *buffer = alloca(size);
	recursive("alloca", 1);
	USE(buffer);
}

FUNCTION void realigned(int size)
{
	char vector[64] __attribute__((aligned(64))), *buffer = alloca(size);
	recursive("realigned", 1);
	USE(vector);
	USE(buffer);
}

static int compare(const void *a, const void *b)
{
	snapshot("through libc");
	return a > b;
}

static void *thread_main(void *name)
{
	snapshot(name);
	return NULL;
}

static void on_signal(int signal)
{
	snapshot(signal == SIGILL ? "fault" : "signal");
	if (signal == SIGILL)
		exit(0);
	USE(&signal);
}

// These call snapshot from a frame that has no rules, or unusual ones.
#define CALLER(name, before, rules, after) \
	void name(const char *);           \
	__asm__(".text; " #name ": " before "\n push %rax\n" rules "\n call snapshot; pop %rax; ret\n" after)
#define CALLER_WITH(name, rules) CALLER(name, ".cfi_startproc", ".cfi_def_cfa_offset 16;" rules, ".cfi_endproc")
__asm__(".text; .skip 128"); // keeps the next function away from the entry point
CALLER(no_rules, "", "", "");
CALLER_WITH(by_expressions, ".cfi_escape 0x0f, 2, 0x77, 16; .cfi_escape 0x10, 16, 2, 0x38, 0x1c"); // rsp+16; CFA-8
CALLER_WITH(by_register, "mov %rbx, (%rsp); .cfi_offset rbx, -16; mov 8(%rsp), %rbx; .cfi_register rip, rbx\n"
			 "call snapshot; pop %rbx; ret");

int main(int argc, char **argv)
{
	recursive("plain", 3);
	with_alloca(100 * argc);
	realigned(100 * argc);
	int pair[] = {2, 1};
	qsort(pair, 2, sizeof *pair, compare);
	pthread_t thread;
	pthread_attr_t attributes;
	static char stack[64 << 10] __attribute__((aligned(4096)));
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, stack, sizeof stack);
	pthread_create(&thread, &attributes, thread_main, "thread");
	pthread_join(thread, NULL);
	by_expressions("expressions");
	by_register("register");
	no_rules("no rules");
	signal(SIGUSR1, on_signal);
	signal(SIGILL, on_signal);
	raise(SIGUSR1);
	trap();
	return 1;
}
