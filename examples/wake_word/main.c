/* A wake-word firmware. The exported model computes its own features, so this only moves samples and decides. */
#include <stdint.h>
#include <stdio.h>

#include "microphone.h"
#include "net.h"

#ifndef WAKE_CLASS
#define WAKE_CLASS 0 /* the index of the word's score */
#endif
#define THRESHOLD 0.8f /* of the mean score */

enum { SMOOTHED = 5, PAUSE = NET_SAMPLE_RATE / NET_HOP_SAMPLES }; /* in answers */
_Static_assert(WAKE_CLASS < NET_OUTPUT0_ELEMENTS, "the model has no such class");

static _Alignas(NET_ARENA_ALIGNMENT) unsigned char arena[NET_ARENA_BYTES];

static void on_answer(void *user) {
  static const int needed = (int)(SMOOTHED * THRESHOLD / NET_OUTPUT0_SCALE);
  static int scores[SMOOTHED], sum;
  static uint64_t answers, next_chance;
  const NET_OUTPUT0_TYPE *output = net_output(arena, 0);
  int *oldest = &scores[answers % SMOOTHED];
  sum -= *oldest;
  sum += *oldest = output[WAKE_CLASS] - NET_OUTPUT0_ZERO_POINT;
  if (sum >= needed && answers >= next_chance) {
    const uint64_t samples = NET_FIRST_ANSWER_SAMPLES + answers * NET_HOP_SAMPLES;
    printf("awake at %lu ms\n", (unsigned long)(samples * 1000 / NET_SAMPLE_RATE));
    next_chance = answers + PAUSE; /* one word is in many windows */
  }
  answers++;
  (void)user;
}

int main(void) {
  static int16_t samples[256];
  if (!microphone_start(NET_SAMPLE_RATE)) return 1;
  net_reset(arena);
  for (size_t count; (count = microphone_read(samples, sizeof samples / sizeof *samples)) != 0;) {
    if (net_push(arena, samples, count, on_answer, NULL) != 0) return 1;
  }
  return 0;
}
