// An interval is the number of bytes for each sample. Every interval here is an amount of bytes over a quota, and a
// quota halves for each step by which the process's recent total rises. So the busy share a budget evenly, the quiet
// stay exact, and a burst is forgotten within seconds.
#include "rates.h"

// "Recent" amounts lose a quarter in each epoch of 134 ms, so they cover about half a second. Growth covers 2 s.
#define EPOCH_BITS 27
#define WHOLE 256
#define RECENT_KEPT 192
#define GROWTH_KEPT 240

// One busy gate gets about 2,000 candidates a second, and thousands of them about 6,000.
#define GATE_QUOTA_BITS 13
#define CANDIDATES_STEP 320
#define MAX_INTERVAL_BITS 31 // so that a weight has 32 bits

// One site of temporaries gets about 200 samples a second, and hundreds of them about 1,000.
#define FREED_QUOTA_BITS 8
#define BIRTHS_STEP 96
#define MAX_BIRTH_STEPS 11

// Temporaries need few samples, and a leak needs many. A site that has freed nothing of late, or holds this many
// intervals all the same, is a holder. It gets a larger quota, at its gate too.
#define HOLDER_INTERVALS 4
#define HOLDER_QUOTA_BITS 3

// Another 1,000 samples a second go evenly by bytes, whoever allocates them and however many are freed. That bounds
// the error of a large leak among temporaries. Blocks of the least interval are then all taken.
#define BYTES_QUOTA_BITS 9
#define LEAST_BYTES_INTERVAL (16 << 10)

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
#define BACKLOG_STEP (CHUNK_COUNT / 16)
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

static uint64_t interval_for_bytes(void)
{
	return most(process.rates.bytes >> BYTES_QUOTA_BITS, LEAST_BYTES_INTERVAL);
}

static void set_gate(uint32_t gate, uint64_t bytes)
{
	uint64_t steps = least(process.rates.candidates / CANDIDATES_STEP, GATE_QUOTA_BITS);
	uint64_t interval = least(bytes >> (GATE_QUOTA_BITS - steps), interval_for_bytes());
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
	decay(&rates->bytes, kept);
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

// Returns the bytes that a candidate stands for.
static uint64_t charge_for(uint64_t interval, size_t size)
{
	return most(interval, least(size, MAX_AMOUNT) + 1);
}

uint64_t count_candidate(uint32_t gate, uint64_t interval, size_t size)
{
	uint64_t bytes = least(size, MAX_AMOUNT) + 1;
	process.rates.candidates++;
	uint64_t charge = charge_for(interval, size);
	process.rates.bytes += least(charge, least(interval_for_bytes(), MAX_AMOUNT));
	process.rates.gate_bytes[gate] += charge;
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

static uint64_t interval_for_temporaries(uint64_t site)
{
	uint64_t freed = least(entry_of(site, 0)->freed_bytes, entry_of(site, 1)->freed_bytes);
	return freed << least(process.rates.births / BIRTHS_STEP, MAX_BIRTH_STEPS) >> FREED_QUOTA_BITS;
}

bool is_holder(uint64_t site)
{
	return live_bytes_of(site) / HOLDER_INTERVALS >= interval_for_temporaries(site);
}

void favour_gate(uint32_t gate, uint64_t interval, size_t size)
{
	uint64_t charge = charge_for(interval, size);
	uint64_t refund = charge - (charge >> HOLDER_QUOTA_BITS);
	// As in decay, what another thread adds meanwhile may be lost.
	uint64_t bytes = excess((int64_t)process.rates.gate_bytes[gate], (int64_t)refund);
	atomic_store_explicit(&process.rates.gate_bytes[gate], bytes, memory_order_relaxed);
	set_gate(gate, bytes);
}

static uint64_t interval_for_freed(uint64_t site)
{
	uint64_t of_site = interval_for_temporaries(site) >> (is_holder(site) ? HOLDER_QUOTA_BITS : 0);
	return least(of_site, interval_for_bytes());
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
	uint64_t of_site = most(interval_for_freed(site), interval_for_live(site));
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
