/* Uniform random numbers, by Philox4x32-10. Each is a function of its index, so threads share no state. */
#include "core/operation.h"

enum { ROUNDS = 10, WORDS = 4, NUMBER_WORK = 100 };

typedef struct {
  wb_random_record record;
  const wb_draw *draw;
} random_numbers;

static wb_status prepare(void *state, wb_plan *plan) {
  random_numbers *op = state;
  op->draw = &plan->machine->draw;
  plan->units = wb_ceil_divide(op->record.output->count, WORDS);
  plan->work = NUMBER_WORK * (double)op->record.output->count;
  return WB_OK;
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const random_numbers *op = state;
  const wb_random_record *r = &op->record;
  const uint64_t seed = r->has_seed ? (uint32_t)r->seed : op->draw->seed;
  const uint32_t stream = (uint32_t)r->stream | (uint32_t)r->has_seed << 31;
  float *numbers = (float *)r->output->data;
  (void)scratch;
  for (ptrdiff_t unit = begin; unit < end; unit++) {
    uint32_t words[WORDS] = {(uint32_t)unit, stream, op->draw->trips, op->draw->run};
    uint32_t low_key = (uint32_t)seed, high_key = (uint32_t)(seed >> 32);
    for (int round = 0; round < ROUNDS; round++, low_key += 0x9E3779B9, high_key += 0xBB67AE85) {
      const uint64_t first = words[0] * UINT64_C(0xD2511F53), second = words[2] * UINT64_C(0xCD9E8D57);
      words[0] = (uint32_t)(second >> 32) ^ words[1] ^ low_key;
      words[1] = (uint32_t)second;
      words[2] = (uint32_t)(first >> 32) ^ words[3] ^ high_key;
      words[3] = (uint32_t)first;
    }
    for (ptrdiff_t i = 0; i < wb_min(WORDS, r->output->count - unit * WORDS); i++)
      numbers[unit * WORDS + i] = (float)(words[i] >> 8) * 0x1p-24f;
  }
  return WB_OK;
}

const wb_operation wb_random_operation = {sizeof(random_numbers), prepare, run};
