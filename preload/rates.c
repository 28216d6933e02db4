// An interval is the number of bytes for each sample. Every interval here is an amount of bytes over a quota, and a
// quota halves for each step by which the process's recent total rises. So the busy share a budget evenly, the quiet
// stay exact, and a burst is forgotten within seconds.
#include "rates.h"

// "Recent" amounts lose a quarter in each epoch of 134 ms, so they cover about half a second. Growth covers 2 s.
#define EPOCH_BITS 27
#define WHOLE 256
#define RECENT_KEPT 192
#define GROWTH_KEPT 240

// One busy gate gets about 6,000 candidates a second, and thousands of them about 40,000.
#define GATE_QUOTA_BITS 13
#define CANDIDATES_STEP 1536
#define MAX_INTERVAL_BITS 31 // so that a weight has 32 bits

// One site of temporaries gets about 300 samples a second, and hundreds of them about 3,000.
#define FREED_QUOTA_BITS 8
#define BIRTHS_STEP 160
#define MAX_BIRTH_STEPS 11

// A site that frees most blocks may be losing the rest. Once it holds this many intervals, it gets a larger quota.
#define HOLDER_INTERVALS 4
#define HOLDER_QUOTA_BITS 3

// Blocks of this size are all taken, however many are freed, while there have been fewer recent births than this.
#define BIG_BLOCK (64 << 10)
#define BIG_BLOCK_BIRTHS 1024

// A site's first 512 live blocks are all taken, and about 200 more each time that it doubles. That gives its size a
// standard error of 4.4%. The quota shrinks only once half of the slots are taken.
#define LIVE_QUOTA_BITS 8
#define CROWDED 14336
#define CROWDED_STEP 1536
#define MAX_LIVE 28672 // leaves slots for the dead that the tracer has not seen

// While thousands of sites grow at once, as at start-up, all have a least interval. It doubles with each step.
#define FREE_GROWTH 1024
#define GROWTH_STEP 192
#define FIRST_GROWTH_INTERVAL 16ULL
#define MAX_GROWTH_STEPS 24

// Likewise while the tracer lags. This interval stays small, so that a stopped tracer shows as lost samples.
#define FREE_BACKLOG (CHUNK_COUNT / 2)
#define BACKLOG_STEP 512
#define FIRST_BACKLOG_INTERVAL 256ULL

// Larger amounts count as this, so that no sum overflows.
#define MAX_AMOUNT (1ULL << 38)

static uint64_t least(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static uint64_t most(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static uint64_t excess(int64_t value, int64_t allowed)
{
	return value > allowed ? value - allowed : 0;
}

static void set_gate(uint32_t gate, uint64_t bytes)
{
	uint64_t steps = least(process.rates.candidates / CANDIDATES_STEP, GATE_QUOTA_BITS);
	uint64_t interval = bytes >> (GATE_QUOTA_BITS - steps);
	uint32_t mask = (1U << least(63 - __builtin_clzll(interval | 1), MAX_INTERVAL_BITS)) - 1;
	// Every call of every thread reads the gates, so they are written only when they change.
	if (process.gates[gate] != mask)
		process.gates[gate] = mask;
}

// Returns how much of WHOLE is left after some epochs.
static uint64_t kept_after(uint64_t epochs, uint64_t kept_in_one)
{
	uint64_t kept = WHOLE;
	for (uint64_t i = 0; i < epochs && kept; i++)
		kept = kept * kept_in_one / WHOLE;
	return kept;
}

// What another thread adds meanwhile may be lost, which only makes an interval a little shorter.
static void decay(_Atomic uint64_t *amount, uint64_t kept)
{
	uint64_t old = *amount;
	if (old)
		atomic_store_explicit(amount, old * kept / WHOLE, memory_order_relaxed);
}

bool age_rates(uint64_t now)
{
	struct rates *rates = &process.rates;
	uint64_t epoch = now >> EPOCH_BITS;
	uint64_t last = rates->epoch;
	if (epoch <= last || !atomic_compare_exchange_strong(&rates->epoch, &last, epoch) || !last)
		return false;

	uint64_t kept = kept_after(epoch - last, RECENT_KEPT);
	decay(&rates->candidates, kept);
	decay(&rates->births, kept);
	decay(&rates->backlog, kept);
	rates->growth = (int64_t)(excess(rates->growth, 0) * kept_after(epoch - last, GROWTH_KEPT) / WHOLE);
	for (uint32_t gate = 0; gate < GATE_COUNT; gate++) {
		decay(&rates->gate_bytes[gate], kept);
		if (process.gates[gate])
			set_gate(gate, rates->gate_bytes[gate]);
	}
	for (int site = 0; site < 1 << SITE_BITS; site++)
		decay(&rates->sites[site].freed_bytes, kept);
	return true;
}

uint64_t count_candidate(uint32_t gate, uint64_t interval, size_t size)
{
	uint64_t bytes = least(size, MAX_AMOUNT) + 1;
	process.rates.candidates++;
	process.rates.gate_bytes[gate] += most(interval, bytes);
	set_gate(gate, process.rates.gate_bytes[gate]);
	return least((interval + bytes - 1) / bytes, UINT32_MAX);
}

// A site is counted in two entries, and the lower count holds. It is rare for both to be shared with a busier site.
static struct site *entry_of(uint64_t site, int which)
{
	return &process.rates.sites[(site >> which * SITE_BITS) % (1 << SITE_BITS)];
}

static uint64_t live_bytes_of(uint64_t site)
{
	return least(entry_of(site, 0)->live_bytes, entry_of(site, 1)->live_bytes);
}

static uint64_t interval_for_freed(uint64_t site, size_t size)
{
	uint64_t births = process.rates.births;
	if (size >= BIG_BLOCK && births < BIG_BLOCK_BIRTHS)
		return 0;
	uint64_t freed = least(entry_of(site, 0)->freed_bytes, entry_of(site, 1)->freed_bytes);
	uint64_t interval = freed << least(births / BIRTHS_STEP, MAX_BIRTH_STEPS) >> FREED_QUOTA_BITS;
	bool is_holder = live_bytes_of(site) / HOLDER_INTERVALS >= interval;
	return is_holder ? interval >> HOLDER_QUOTA_BITS : interval;
}

static uint64_t interval_for_live(uint64_t site)
{
	uint64_t steps = least(excess(process.rates.live, CROWDED) / CROWDED_STEP, LIVE_QUOTA_BITS);
	return live_bytes_of(site) >> (LIVE_QUOTA_BITS - steps);
}

// Growth counts for more as the room shrinks.
static uint64_t interval_for_growth(void)
{
	uint64_t room = most(excess(MAX_LIVE, process.rates.live), 1);
	uint64_t pressure = excess(process.rates.growth, 0) * MAX_LIVE * MAX_LIVE / (room * room);
	if (pressure <= FREE_GROWTH)
		return 0;
	return FIRST_GROWTH_INTERVAL << least((pressure - FREE_GROWTH) / GROWTH_STEP, MAX_GROWTH_STEPS);
}

static uint64_t interval_for_backlog(void)
{
	uint64_t backlog = process.rates.backlog;
	return backlog > FREE_BACKLOG ? FIRST_BACKLOG_INTERVAL << (backlog - FREE_BACKLOG) / BACKLOG_STEP : 0;
}

uint64_t site_weight(uint64_t site, size_t size)
{
	uint64_t of_site = most(interval_for_freed(site, size), interval_for_live(site));
	uint64_t of_process = most(interval_for_growth(), interval_for_backlog());
	return least(most(of_site, of_process) / most(size, 1), UINT32_MAX);
}

static uint64_t amount_of(size_t size, uint32_t weight)
{
	return least((uint64_t)least(most(size, 1), UINT32_MAX) * weight, MAX_AMOUNT);
}

void count_birth(uint64_t site, size_t size, uint32_t weight)
{
	process.rates.births++;
	process.rates.growth++;
	process.rates.live++;
	for (int which = 0; which < 2; which++)
		entry_of(site, which)->live_bytes += amount_of(size, weight);
}

void count_death(uint64_t site, size_t size, uint32_t weight)
{
	if (process.rates.growth > 0)
		process.rates.growth--;
	process.rates.live--;
	for (int which = 0; which < 2; which++) {
		entry_of(site, which)->live_bytes -= amount_of(size, weight);
		entry_of(site, which)->freed_bytes += amount_of(size, weight);
	}
}

void note_backlog(uint32_t chunks)
{
	atomic_store_explicit(&process.rates.backlog, chunks, memory_order_relaxed);
}
