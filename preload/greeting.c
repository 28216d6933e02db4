#include "greeting.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "system.h"

// The headers of Linux 3.10 lack these.
#define MEMFD_CLOEXEC 1
#define MEMFD_ALLOW_SEALING 2
#define MEMFD_NOEXEC_SEAL 8
#define ADD_SEALS 1033
#define SEAL_SEAL 1
#define SEAL_SHRINK 2
#define SEAL_GROW 4

// Under a lower limit on its address space, the job might miss what the shared memory takes.
#define MIN_ADDRESS_SPACE (256UL << 20)

static uint64_t limit_of(int resource)
{
	struct rlimit limit = { 0 };
	SYSTEM_CALL(SYS_prlimit64, 0, resource, NULL, &limit);
	return limit.rlim_cur;
}

// Growing a memfd beyond the limit on files raises SIGXFSZ.
static bool is_within_limits(void)
{
	return limit_of(RLIMIT_FSIZE) >= sizeof(struct shared) && limit_of(RLIMIT_AS) >= MIN_ADDRESS_SPACE;
}

// Returns false if the path does not fit. It has to be filled with zeros.
static bool join(struct sockaddr_un *path, const char *folder, const char *name)
{
	const char *parts[] = { folder, "/", name };
	size_t length = 0;
	for (int i = 0; i < 3; i++) {
		for (const char *letter = parts[i]; *letter; letter++) {
			if (length == sizeof path->sun_path - 1)
				return false;
			path->sun_path[length++] = *letter;
		}
	}
	return true;
}

bool folder_has(const char *folder, const char *name)
{
	struct sockaddr_un path = { 0 };
	return folder && join(&path, folder, name) && !SYSTEM_CALL(SYS_faccessat, AT_FDCWD, path.sun_path, F_OK);
}

time_t modification_time(const char *folder, const char *name)
{
	struct sockaddr_un path = { 0 };
	struct stat status = { 0 };
	if (join(&path, folder, name))
		SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, path.sun_path, &status, 0);
	return status.st_mtime;
}

// The functions below return minus an error's number on failure.

long connect_in(const char *folder, const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	if (!join(&address, folder, name))
		return -ENAMETOOLONG;
	long connection = SYSTEM_CALL(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (connection < 0)
		return connection;
	long error = SYSTEM_CALL(SYS_connect, connection, &address, sizeof address);
	if (error)
		SYSTEM_CALL(SYS_close, connection);
	return error ?: connection;
}

// Since Linux 6.3, a host can forbid a memfd that might be executed. Older kernels don't know the flag.
static long create_memory(void)
{
	int flags = MEMFD_CLOEXEC | MEMFD_ALLOW_SEALING;
	long memory = SYSTEM_CALL(SYS_memfd_create, MEMORY_NAME, flags | MEMFD_NOEXEC_SEAL);
	return memory == -EINVAL ? SYSTEM_CALL(SYS_memfd_create, MEMORY_NAME, flags) : memory;
}

static long map_memory(long memory)
{
	long error = SYSTEM_CALL(SYS_ftruncate, memory, sizeof(struct shared));
	if (!error)
		error = SYSTEM_CALL(SYS_fcntl, memory, ADD_SEALS, SEAL_SEAL | SEAL_SHRINK | SEAL_GROW);
	if (error)
		return error;
	return SYSTEM_CALL(SYS_mmap, NULL, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
}

static long send_memory(long connection, long memory)
{
	struct greeting greeting = { SHARED_MAGIC, SHARED_VERSION, sizeof(struct shared) };
	struct iovec content = { &greeting, sizeof greeting };
	union {
		char bytes[CMSG_SPACE(sizeof(int))];
		struct cmsghdr header;
	} control = { 0 };
	control.header = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
	*(int *)CMSG_DATA(&control.header) = (int)memory;
	struct msghdr message = {
		.msg_iov = &content,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof control,
	};
	return SYSTEM_CALL(SYS_sendmsg, connection, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

// Returns the memory's address.
static long share_memory(long connection, long memory, const struct header *facts)
{
	long address = map_memory(memory);
	if (address < 0)
		return address;
	struct header *header = &((struct shared *)address)->header;
	header->magic = SHARED_MAGIC;
	header->version = SHARED_VERSION;
	header->size = sizeof(struct shared);
	header->started = read_clock(CLOCK_MONOTONIC);
	header->latest = header->started;
	header->allocator = facts->allocator;
	header->wraps = facts->wraps;
	header->blind_spots = facts->blind_spots;
	header->address = address;

	long sent = send_memory(connection, memory);
	if (sent >= 0)
		return address;
	SYSTEM_CALL(SYS_munmap, address, sizeof(struct shared));
	return sent;
}

// Returns the memory's address.
static long greet_through(long connection, const struct header *facts)
{
	long memory = create_memory();
	if (memory < 0)
		return memory;
	long address = share_memory(connection, memory, facts);
	SYSTEM_CALL(SYS_close, memory);
	return address;
}

int peer_of(long connection)
{
	struct ucred peer = { 0 };
	socklen_t size = sizeof peer;
	SYSTEM_CALL(SYS_getsockopt, connection, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	return peer.pid;
}

static struct greeting_result failure(long error)
{
	bool is_passing = error == -EAGAIN || error == -EMFILE || error == -ENFILE || error == -ETOOMANYREFS;
	return (struct greeting_result){ .may_retry = is_passing };
}

struct greeting_result greet_tracer(const char *folder, const struct header *facts)
{
	if (!folder || !is_within_limits())
		return (struct greeting_result){ 0 };
	long connection = connect_in(folder, SOCKET_NAME);
	if (connection < 0)
		return failure(connection);
	long address = greet_through(connection, facts);
	int tracer_pid = peer_of(connection);
	SYSTEM_CALL(SYS_close, connection);
	if (address < 0)
		return failure(address);
	return (struct greeting_result){ .shared = (struct shared *)address, .tracer_pid = tracer_pid };
}

bool knock(const char *folder)
{
	long connection = connect_in(folder, SOCKET_NAME);
	if (connection >= 0)
		SYSTEM_CALL(SYS_close, connection);
	return connection != -ECONNREFUSED;
}
