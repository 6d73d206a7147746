/* wb-run: runs a .wb file from the command line, through the public API alone. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "weebill.h"

/* A build whose library has no Vulkan says so, and is the smaller for it. */
#ifndef WB_VULKAN
#define WB_VULKAN 1
#endif

/* ---- support.c ---- */

/* Prints the message, and ends the program. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void check(wb_status status);
void *reallocate(void *memory, size_t count, size_t element_bytes);
/* A new string, which the caller frees. */
char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));
double milliseconds(void);
/* With its parents. */
void make_folder(const char *path);
/* Text from a model, without its control characters. */
void print_text(const char *text, size_t length);

/* ---- arrays.c ---- */

/* A .npy, PPM or PGM file, as the data of `input`. The caller frees the data. */
wb_tensor_info read_array(const char *path, const wb_tensor_info *input);
/* `strides` count elements, and are NULL for a dense tensor. A failure leaves the file as it was. */
void write_array(const char *path, const wb_tensor_info *tensor, const int64_t *strides);
const char *type_name(wb_type type);

/* ---- results.c ---- */

/* Detections, classes, or else each output's type and shape. */
void print_results(const wb_session *session);

/* ---- timing.c ---- */

typedef struct {
  double ready_ms;
  int warmup;
  size_t runs, steps; /* `steps` is 0 unless each layer is timed */
  double *samples;    /* a row for each run: its milliseconds, then each step's */
} timing;

/* Runs `repeat` times, and then on until `seconds` have passed. */
void measure(timing *times, wb_session *session, size_t repeat, double seconds, bool layers);
void print_timing(const timing *times, const wb_session *session);
void print_timing_as_json(const timing *times, const wb_session *session);
