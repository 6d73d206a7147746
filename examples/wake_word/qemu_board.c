/* QEMU's MPS2 board with a Cortex-M4. Its microphone is the host's file sound.wav, which semihosting reads. */
#include <stdio.h>
#include <string.h>

#include "microphone.h"

extern void _start(void); /* newlib's */
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20010000, _start};

static FILE *file;
static uint32_t samples_left;

bool microphone_start(uint32_t rate) {
  struct {
    char name[4];
    uint32_t bytes;
  } chunk;
  struct {
    uint16_t coding, channels;
    uint32_t rate, byte_rate;
    uint16_t frame_bytes, bits;
  } format = {0};
  file = fopen("sound.wav", "rb");
  for (long at = 12; file && !fseek(file, at, SEEK_SET) && fread(&chunk, sizeof chunk, 1, file);) {
    if (!memcmp(chunk.name, "fmt ", 4) && !fread(&format, sizeof format, 1, file)) break;
    samples_left = chunk.bytes / sizeof(int16_t);
    if (!memcmp(chunk.name, "data", 4) && format.channels == 1 && format.bits == 16 && format.rate == rate) return true;
    if (chunk.bytes > INT32_MAX - sizeof chunk - 1 - (uint32_t)at) break;
    at += (long)(sizeof chunk + chunk.bytes + chunk.bytes % 2);
  }
  fprintf(stderr, "the sound must be a 16-bit mono WAV file at %lu Hz\n", (unsigned long)rate);
  return false;
}

size_t microphone_read(int16_t *samples, size_t capacity) {
  const size_t count = fread(samples, sizeof *samples, capacity < samples_left ? capacity : samples_left, file);
  samples_left -= count;
  return count;
}
