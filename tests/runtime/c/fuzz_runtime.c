/* libFuzzer's target for the runtime: loads a file, gives it sizes and runs it, twice over.
 *
 * The header's unused bytes hold the choices of a trial. The checksum is repaired, so that the checks behind it are
 * met. */
#define _DEFAULT_SOURCE
#include <stdlib.h>

#include "core/file.h"
#include "core/session.h"

enum { VERSION_AT = 8, CHECKSUM_AT = 12, TABLE_BYTES_AT = 16, CHOICES_AT = 40, FREE_SIZES = 8 };
enum {
  MAX_BYTES = 1 << 20,
  MAX_ELEMENTS = 1 << 15,
  MAX_WORK = 4 << 20,
  MAX_ARENAS = 6,
  MAX_STEPS = 300,
  MAX_BLOCKS = 4096
};

typedef struct {
  uint8_t is_plain, has_real_arena, threads, network, filling;
  uint8_t sizes[2][FREE_SIZES]; /* of the inputs' free axes, in each round */
} choices;

size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t capacity);

static uint32_t random_state;

static uint32_t below(uint32_t limit) {
  random_state = random_state * 1664525 + 1013904223;
  return (uint32_t)((uint64_t)random_state * limit >> 32);
}

/* ---- Mutation ---- */

static size_t table_words(const uint8_t *file, size_t bytes) {
  const size_t stated = (uint32_t)wb_load_word(file + TABLE_BYTES_AT);
  return (size_t)wb_min((ptrdiff_t)stated, (ptrdiff_t)(bytes - WB_HEADER_BYTES)) / 4;
}

static uint32_t changed(uint32_t old, const uint32_t *words, size_t count) {
  static const int32_t edges[] = {255, 1 << 16, 1 << 17, 1 << 30, INT32_MAX - 1, INT32_MAX, -1, -2, -4, INT32_MIN};
  switch (below(8)) {
    case 0: return (uint32_t)edges[below(sizeof edges / sizeof *edges)];
    case 1: return below(2) ? 2 * old : below(2) ? old / 2 : -old;
    case 2: return words[below((uint32_t)count)];
    case 3: return old ^ 1u << below(32);
    case 4: return below(3);
    case 5: return below(40);
    default: return old + below(9) - 4;
  }
}

/* Changes a field. One size is often in several records, which have to agree before a kernel sees it. */
static void change_field(uint32_t *words, size_t count) {
  const size_t chosen = below((uint32_t)count);
  const uint32_t old = words[chosen], new = changed(old, words, count), spread = old > 1 ? below(6) : 0;
  for (size_t at = 0, next_record = 0; at < count; at++) {
    if (at == next_record) {
      next_record += 1 + (words[at] & 0xFFFFFF);
    } else if (at == chosen || (words[at] == old && (spread == 5 || (spread == 4 && below(2))))) {
      words[at] = new;
    }
  }
}

size_t LLVMFuzzerCustomMutator(uint8_t *file, size_t bytes, size_t capacity, unsigned seed) {
  random_state = seed;
  const size_t count = bytes >= WB_HEADER_BYTES ? table_words(file, bytes) : 0, end = WB_HEADER_BYTES + 4 * count;
  const uint32_t kind = below(20);
  if (!count || kind == 0) return LLVMFuzzerMutate(file, bytes, capacity);
  if (kind <= 2) {
    file[CHOICES_AT + below(sizeof(choices))] = (uint8_t)below(below(2) ? 256 : 12);
  } else if (kind <= 4) {
    LLVMFuzzerMutate(file + WB_HEADER_BYTES, 4 * count, 4 * count);
  } else if (kind <= 6 && end < bytes) {
    LLVMFuzzerMutate(file + end, bytes - end, bytes - end);
  } else {
    do change_field((uint32_t *)(file + WB_HEADER_BYTES), count);
    while (!below(3));
  }
  return bytes;
}

static void repair_checksum(uint8_t *file, size_t bytes) {
  const size_t end = file[VERSION_AT] == 1 ? WB_HEADER_BYTES + 4 * table_words(file, bytes) : bytes;
  memcpy(file + CHECKSUM_AT, &(uint32_t){wb_crc32(file + TABLE_BYTES_AT, end - TABLE_BYTES_AT)}, sizeof(uint32_t));
}

/* ---- Memory that lasts for one input, each block of exactly its size ---- */

static void *blocks[MAX_BLOCKS];
static size_t block_count;

static char *allocate(size_t bytes) {
  if (posix_memalign(&blocks[block_count], WB_ALIGNMENT, bytes)) abort();
  return blocks[block_count++];
}

__attribute__((no_sanitize("coverage", "address"))) static char *filled(size_t bytes, uint8_t filling) {
  char *memory = memset(allocate(bytes), filling % 4 == 1 ? 0xFF : 0, bytes);
  for (size_t i = 0; filling % 4 == 0 && i < bytes; i++)
    memory[i] = (char)((random_state = random_state * 1664525 + 1013904223) >> 24);
  for (size_t i = 0; filling % 4 == 2 && i < bytes; i += 8) memory[i] = (char)(i / 8 % 3); /* small indices */
  return memory;
}

/* In one arena, or among the weights, an overrun would only reach the next buffer. */
static void move_buffers_apart(wb_session *session) {
  if (wb_fit_state(session, true) != WB_OK) return;
  wb_update_addresses(session);
  for (int32_t i = 0; i < session->network->buffers.count; i++) {
    wb_buffer *buffer = &session->buffers[i];
    const int place = session->network->buffers.at[i].place;
    if (place != WB_PLACE_ARENA && place != WB_PLACE_WEIGHTS) continue;
    buffer->data = memcpy(allocate((size_t)buffer->bytes), buffer->data, (size_t)buffer->bytes);
  }
  for (int32_t i = 0; i < session->network->tensors.count; i++) {
    char *data = session->buffers[session->network->tensors.at[i].buffer].data;
    session->tensors[i].data = data + session->tensors[i].byte_offset;
  }
}

/* ---- A trial ---- */

static int steps_run;
static volatile size_t sink;

static void read_all(const wb_tensor_info *tensor) {
  sink = strlen(tensor->name);
  if (tensor->bytes) sink = (size_t)(((char *)tensor->data)[0] + ((char *)tensor->data)[tensor->bytes - 1]);
}

static void count_step(void *session, int step, int index, const wb_tensor_info *tensor, const int64_t *strides) {
  (void)step, (void)index, (void)tensor, (void)strides;
  if (++steps_run > MAX_STEPS) ((wb_session *)session)->next_stop_check = -1;
}

static int stop(void *user) { return (void)user, 1; }

static int custom(void *user, const char *options, const wb_tensor_info *const *inputs, int input_count,
                  const wb_tensor_info *const *outputs, int output_count) {
  (void)user;
  for (int i = 0; i < input_count; i++) read_all(inputs[i]);
  for (int i = 0; i < output_count; i++) read_all(outputs[i]);
  return !strlen(options);
}

/* A file may ask for any amount of memory and work. A careful caller looks first. */
static bool is_small(const wb_session *session) {
  double bytes = (double)wb_arena_bytes(session), work = 0;
  for (int32_t i = 0; i < session->network->buffers.count; i++) bytes += (double)session->buffers[i].bytes;
  for (int32_t i = 0; i < session->network->tensors.count; i++) {
    if (session->tensors[i].count > MAX_ELEMENTS) return false;
  }
  for (int32_t i = 0; i < session->network->steps.count; i++) work += session->steps[i].plan.work;
  const wb_network *network = session->network;
  return bytes <= MAX_BYTES && work <= MAX_WORK && network->buffers.count + network->inputs.count < MAX_BLOCKS / 4;
}

static wb_status resize(wb_session *session, const uint8_t *sizes) {
  const size_t count = (size_t)session->network->inputs.count;
  wb_shape *shapes = (wb_shape *)allocate(count * sizeof *shapes);
  const int64_t **pointers = (const int64_t **)allocate(count * sizeof *pointers);
  for (size_t i = 0, next = 0; i < count; i++) {
    const wb_tensor_info *input = wb_input(session, (int)i);
    pointers[i] = memcpy(&shapes[i], input->shape, sizeof *shapes);
    for (int axis = 0; axis < input->rank; axis++) {
      if (!(input->free_axes >> axis & 1)) continue;
      const int size = sizes[next++ % FREE_SIZES];
      shapes[i].sizes[axis] = size < 192 ? size : (INT64_C(1) << (size - 192) / 2) - size % 2;
    }
  }
  return wb_resize(session, pointers, NULL);
}

/* False if it would be too large. */
static bool give_arena(wb_session *session) {
  if (!session->sized || !is_small(session)) return false;
  const size_t bytes = wb_arena_bytes(session);
  wb_set_arena(session, memset(allocate(bytes), 0xFF, bytes), bytes);
  return true;
}

/* A size that the data decides may ask for a larger arena. */
static wb_status run_and_grow(wb_session *session, int round) {
  for (int tries = 1;; tries++) {
    steps_run = 0;
    const wb_status status = round ? wb_run_outputs(session, (int[]){0}, 1) : wb_run(session);
    if (status != WB_ERROR_MEMORY || tries == MAX_ARENAS || !give_arena(session)) return status;
  }
}

static void run(wb_session *session, const choices *chosen, int round) {
  /* A caller's arena is never shrunk or touched by a resize, so this one only says that there is room. */
  wb_set_arena(session, allocate(0), SIZE_MAX);
  resize(session, chosen->sizes[round]); /* after a failure, the last sizes still hold */
  if (!give_arena(session)) return;
  for (int i = 0; wb_input(session, i); i++) {
    const size_t input_bytes = wb_input(session, i)->bytes;
    wb_set_input(session, i, filled(input_bytes, (uint8_t)(chosen->filling + 2 * round)), input_bytes);
  }
  if (!(chosen->has_real_arena & 1)) move_buffers_apart(session);
  if (run_and_grow(session, round) != WB_OK) return;
  for (int i = 0; wb_output(session, i) && !(round && i); i++) read_all(wb_output(session, i));
  for (int i = 0; wb_step(session, i); i++) sink = strlen(wb_step(session, i)->kernel);
  for (int i = 0; wb_metadata_key(session, i); i++) sink = strlen(wb_metadata(session, wb_metadata_key(session, i)));
  if (chosen->filling & 4) wb_reset(session);
  if (chosen->filling & 8) wb_truncate_cache(session, wb_cache_length(session) / 2);
}

static void try_model(const wb_model *model, const choices *chosen) {
  setenv("WEEBILL_ISA", chosen->is_plain & 1 ? "plain" : SANITIZED_ISA, 1);
  wb_options options = WB_OPTIONS_INIT;
  options.threads = chosen->threads == 3 ? 3 : 1; /* rare, because it is slow */
  options.affinity = "all";
  options.callers_arena = 1;
  options.network = wb_model_network(model, chosen->network);
  options.custom_operators = &(wb_custom_operator){"custom", custom, NULL};
  options.custom_operator_count = 1;
  wb_session *session;
  if (wb_session_create(model, &options, &session) != WB_OK) return;
  /* Under a hook, no layers are fused. Without one, only the clock stops a long loop. */
  if (!session->network->fused_layers.count) wb_set_step_hook(session, count_step, session);
  wb_set_stop_check(session, stop, NULL);
  for (int round = 0; round < 2; round++) run(session, chosen, round);
  wb_session_free(session);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
  uint8_t *file = memcpy(allocate(bytes), data, bytes);
  if (bytes >= WB_HEADER_BYTES) repair_checksum(file, bytes);
  random_state = 0;
  wb_model *model;
  if (wb_model_load_memory(file, bytes, &model) == WB_OK) try_model(model, (const choices *)(file + CHOICES_AT));
  wb_model_free(model);
  while (block_count) free(blocks[--block_count]);
  return 0;
}
