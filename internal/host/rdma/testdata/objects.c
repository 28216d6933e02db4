// Makes verbs objects on the first device, prints "THREAD PID" for each thread that stays, and waits.
// Its regions are made by the first thread, by a second one, and by one that has ended.
// usage: objects PAGES
#define _GNU_SOURCE
#include <assert.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct ibv_pd *domain;
static size_t size;
static sem_t registered;

static void *register_one(void *unused)
{
	assert(ibv_reg_mr(domain, malloc(size), size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ));
	size += 4096;
	return unused;
}

static void *register_and_stay(void *unused)
{
	register_one(unused);
	printf("%d %d\n", gettid(), getpid());
	sem_post(&registered);
	for (;;)
		pause();
}

int main(int argc, char **argv)
{
	int pages = atoi(argv[1]);
	size = pages * 4096;
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	domain = ibv_alloc_pd(context);
	struct ibv_cq *queue = ibv_create_cq(context, 4, NULL, NULL, 0);
	struct ibv_qp_init_attr pair = {.send_cq = queue, .recv_cq = queue, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
	assert(ibv_create_qp(domain, &pair) && ibv_create_qp(domain, &pair));
	register_one(NULL);

	pthread_t thread;
	pthread_create(&thread, NULL, register_one, NULL);
	pthread_join(thread, NULL);
	sem_init(&registered, 0, 0);
	pthread_create(&thread, NULL, register_and_stay, NULL);
	sem_wait(&registered);

	printf("%d %d\n", gettid(), getpid());
	fclose(stdout);
	for (;;)
		pause();
}
