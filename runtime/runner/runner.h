/* wb-run: runs a .wb file from the command line, through the public API alone. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weebill.h"

/* A build whose library has no Vulkan says so, and is the smaller for it. */
#ifndef WB_VULKAN
#define WB_VULKAN 1
#endif

#if defined(__MINGW32__) && !defined(__clang__)
#define TAKES_FORMAT __attribute__((format(gnu_printf, 1, 2)))
#else
#define TAKES_FORMAT __attribute__((format(printf, 1, 2)))
#endif

/* ---- posix.c or win32.c. Paths and words are UTF-8, and a failure sets errno ---- */

/* Makes the standard streams carry bytes as they are, and a write past a limit an error. It may replace the words. */
void start_program(int *count, char ***words);
double milliseconds(void);
int process_number(void);

/* What has come on standard input so far: 0 at its end, and -1 for a failure. */
ptrdiff_t read_available(void *data, size_t capacity);
/* From now on a write to a closed pipe fails, and `reader_has_left` says whether that was the last failure's cause. */
void outlive_reader(void);
bool reader_has_left(void);

typedef enum { MISSING_FILE, PLAIN_FILE, OTHER_FILE } file_kind; /* a link is of the other kind */

file_kind kind_of_file(const char *path);
bool is_same_file(const char *first, const char *second);
FILE *open_file(const char *path, const char *mode);
bool move_file(const char *from, const char *to); /* in one step, over any file that is there */
bool remove_file(const char *path);
/* With its parents. It ends the program if it cannot. */
void make_folder(const char *path);

typedef struct listing listing;

listing *open_listing(const char *path);
const char *next_name(listing *names); /* NULL after the last */
void close_listing(listing *names);

/* ---- support.c ---- */

/* Prints the message, and ends the program. */
_Noreturn void fail(const char *format, ...) TAKES_FORMAT;
void check(wb_status status);
void *reallocate(void *memory, size_t count, size_t element_bytes);
/* A new string, which the caller frees. */
char *formatted(const char *format, ...) TAKES_FORMAT;
/* Text from a model, without its control characters. */
void print_text(const char *text, size_t length);
void print_json_text(const char *text);

/* ---- answers.c ---- */

/* The outputs, as further members of a JSON object. */
void print_answers(const wb_session *session);

/* ---- arrays.c ---- */

/* NULL unless the model preprocesses this input. */
const char *frame_format(const wb_session *session, int index);
/* A .npy, PPM or PGM file, as the data of `input`, which may be a frame in `format`. The caller frees the data. */
wb_tensor_info read_array(const char *path, const wb_tensor_info *input, const char *format);
wb_tensor_info read_array_from(FILE *file, const char *path, const wb_tensor_info *input, const char *format);
/* Sets `bytes` from the shape. */
void count_bytes(const char *path, wb_tensor_info *array);
void check_rank(const char *path, const wb_tensor_info *array, const wb_tensor_info *input);
/* Resizes the session if it must. The arrays are read in place. */
void set_inputs(wb_session *session, const wb_tensor_info *arrays, int count);
/* `strides` count elements, and are NULL for a dense tensor. After false, errno has the cause. */
bool write_array(const char *path, const wb_tensor_info *tensor, const int64_t *strides);
void write_array_to(FILE *file, const wb_tensor_info *tensor, const int64_t *strides);
const char *type_name(wb_type type);

/* ---- folders.c ---- */

typedef struct {
  const char *path;       /* NULL if the folder is not asked for */
  char *const *inputs;    /* the paths of the files that were read, up to a NULL */
  char *record, *partial; /* paths */
  char *own, *written;    /* the names of weebill's files from before this run, and of this run's */
} folder;

void refuse_input(const char *path, char *const *inputs);
/* For arrays with numbers below `count`. It fails if one of those would replace an input or a file of the user's. */
folder open_folder(const char *path, int count, bool has_indices, char *const *inputs);
/* As NUMBER.npy, or NUMBER.INDEX.npy. It is a wb_step_hook for a folder. A failure leaves the file as it was. */
void save_array(void *user, int number, int index, const wb_tensor_info *tensor, const int64_t *strides);
/* Says what was written, and removes the arrays of earlier runs. */
void close_folder(folder *f);

/* ---- main.c ---- */

double parse_number(const char *option, const char *text, bool is_whole);

/* ---- results.c ---- */

/* Each output's type and shape, and what the postprocessing found. */
void print_results(const wb_session *session);

/* ---- serve.c ---- */

/* Answers each request on standard input, until that ends. */
void serve(wb_session *session);

/* ---- stream.c ---- */

/* As the options of these names give them, or 0. */
typedef struct {
  int sizes[WB_MAX_RANK], size_count, stride, align;
} stream_options;

/* Prints a line of JSON for each block of standard input, which is input `index`. Its array gets a shape and data. */
void run_stream(wb_session *session, wb_tensor_info *arrays, int count, int index, const stream_options *options);

/* Prints a line of JSON for each answer to the int16 samples of standard input. */
void run_sound(wb_session *session);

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
