// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The few kernel fields that the programs read. CO-RE finds their offsets.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct xol_area {
	unsigned long vaddr;
};

struct uprobes_state {
	struct xol_area *xol_area;
};

typedef struct {
	long long counter;
} atomic64_t;

struct mm_struct {
	unsigned long start_stack;
	unsigned long total_vm;
	atomic64_t pinned_vm;
	int map_count;
	struct uprobes_state uprobes_state;
};

struct return_instance {
	unsigned long stack;
	unsigned long orig_ret_vaddr;
	struct return_instance *next;
};

struct uprobe_task {
	struct return_instance *return_instances;
};

typedef struct {
	int counter;
} atomic_t;

struct rlimit {
	unsigned long rlim_cur;
};

struct signal_struct {
	struct rlimit rlim[16];
	atomic_t live;
	unsigned int flags;
	int group_exit_code;
	struct mm_struct *oom_mm;
};

typedef struct {
	unsigned long sig[1];
} sigset_t;

struct user_namespace {
	int level;
};

struct cred {
	struct {
	} cap_effective; // whose members have changed; the low 32 bits come first in all
	struct user_namespace *user_ns;
};

struct linux_binprm {
	unsigned int secureexec : 1;
	unsigned int interp_flags;
};

struct super_block {
	unsigned long s_magic;
};

struct inode {
	unsigned long i_ino;
	unsigned int i_rdev;
	struct super_block *i_sb;
};

struct address_space {
	atomic_t i_mmap_writable;
};

struct file {
	unsigned int f_mode;
	struct inode *f_inode;
	struct address_space *f_mapping;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct task_struct {
	unsigned int flags;
	unsigned int ptrace;
	int pid;
	int tgid;
	int exit_code;
	struct task_struct *parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct mm_struct *mm;
	const struct cred *cred;
	struct files_struct *files;
	struct signal_struct *signal;
	sigset_t blocked;
	unsigned long sas_ss_sp;
	unsigned long sas_ss_size;
	struct uprobe_task *utask;
};

#pragma clang attribute pop

#define PAGE_SIZE 4096 // the smallest. Memory is readable or not in such steps, whatever the real size
#define RLIMIT_MEMLOCK 8
#define RLIMIT_AS 9
#define CAP_IPC_LOCK 14
#define PF_SIGNALED 0x400
#define SIGNAL_GROUP_EXIT 0x4
#define ROOT_PID_NAMESPACE 0xEFFFFFFC

static __always_inline struct task_struct *current_task(void)
{
	return (struct task_struct *)bpf_get_current_task();
}

// Returns 0 if the word can't be read.
static __always_inline __u64 user_word(__u64 address)
{
	__u64 word = 0;
	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

static __always_inline __u64 kernel_word(const void *address)
{
	__u64 word = 0;
	bpf_probe_read_kernel(&word, sizeof(word), address);
	return word;
}
