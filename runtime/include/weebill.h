/* weebill's runtime: loads a .wb file and runs it.
 *
 * A model is read-only, and any number of sessions, on any threads, can share one.
 * A session holds the memory and the threads of one inference at a time. */
#ifndef WEEBILL_H
#define WEEBILL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Define WB_EXPORTS to compile the runtime into a DLL. A program that uses the DLL defines nothing. */
#if defined(_WIN32) && defined(WB_EXPORTS)
#define WB_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define WB_API __attribute__((visibility("default")))
#else
#define WB_API
#endif

#define WB_MAX_RANK 8

typedef struct wb_model wb_model;
typedef struct wb_session wb_session;

typedef enum {
  WB_OK = 0,
  WB_ERROR_FILE = 1,     /* the file cannot be read */
  WB_ERROR_FORMAT = 2,   /* it is no .wb file, or it is damaged */
  WB_ERROR_VERSION = 3,  /* it needs a newer runtime */
  WB_ERROR_ARGUMENT = 4, /* a wrong argument, or a call out of order */
  WB_ERROR_SHAPE = 5,    /* the model cannot take these sizes */
  WB_ERROR_MEMORY = 6,   /* no memory or thread to be had, or the caller's arena is too small */
  WB_ERROR_DATA = 7,     /* the data led to a fault, such as an index out of range */
  WB_ERROR_STOPPED = 8,  /* the caller's check stopped the run */
  WB_ERROR_DEVICE = 9    /* Vulkan cannot be had, or its device is lost */
} wb_status;

/* The cause of this thread's last failure. */
WB_API const char *wb_error_message(void);

typedef enum { WB_LOG_ERROR = 0, WB_LOG_WARNING = 1, WB_LOG_INFO = 2, WB_LOG_DEBUG = 3 } wb_log_level;
typedef void (*wb_log_function)(void *user, wb_log_level level, const char *message);

/* Sends messages up to `level` to `function`. Nothing is logged until then. Call it before any other function. */
WB_API void wb_set_log(wb_log_function function, void *user, wb_log_level level);

/* The best instruction set that the processor has and WEEBILL_ISA allows, or NULL if that names none. */
WB_API const char *wb_instruction_set(void);

/* How many processors this thread can keep busy, within its affinity and a container's CPU quota. */
WB_API int wb_processor_count(void);

/* ---- Models ---- */

/* Each way to load verifies the whole file. This one is safe from later changes to the file: it reads a private copy,
 * unless the file system is read-only. */
WB_API wb_status wb_model_load(const char *path, wb_model **model);

/* Maps the file, so that processes share its pages. It must not be written until the model is freed. */
WB_API wb_status wb_model_map(const char *path, wb_model **model);

/* The memory must be aligned to 8 bytes (64 is faster), and must stay as it is until the model is freed. */
WB_API wb_status wb_model_load_memory(const void *data, size_t bytes, wb_model **model);

/* After its sessions. NULL is allowed. */
WB_API void wb_model_free(wb_model *model);

/* The file as it was verified. It lasts as long as the model. */
WB_API const void *wb_model_contents(const wb_model *model, size_t *bytes);

/* A file can hold several networks. The name of one, or NULL past the last. */
WB_API const char *wb_model_network(const wb_model *model, int index);

/* ---- Tensors ---- */

typedef enum {
  WB_FLOAT32 = 0,
  WB_FLOAT16 = 1,
  WB_FLOAT64 = 2,
  WB_INT8 = 3,
  WB_UINT8 = 4,
  WB_INT16 = 5,
  WB_UINT16 = 6,
  WB_INT32 = 7,
  WB_UINT32 = 8,
  WB_INT64 = 9,
  WB_BOOL = 10
} wb_type;

/* A dense, row-major tensor. The runtime owns these structs, and may add fields at the end. */
typedef struct {
  const char *name;
  void *data;   /* an output's elements, from a run until the next run or resize */
  size_t bytes; /* 0 until the sizes are known */
  wb_type type;
  int rank;
  int64_t shape[WB_MAX_RANK]; /* -1 for a free size that is not known yet */
  uint32_t free_axes;         /* a bit for each axis whose size can change */
  float scale;                /* if not 0, an element stands for scale * (element - zero_point) */
  int32_t zero_point;
} wb_tensor_info;

/* ---- Sessions ---- */

/* Fills the outputs of a custom operator, and returns 0 on success. `options` is its text from the model. */
typedef int (*wb_custom_function)(void *user, const char *options, const wb_tensor_info *const *inputs, int input_count,
                                  const wb_tensor_info *const *outputs, int output_count);

typedef struct {
  const char *name;
  wb_custom_function function;
  void *user;
} wb_custom_operator;

/* Start from WB_OPTIONS_INIT. Zero is the default of every field but the first. */
typedef struct {
  size_t struct_bytes;
  int threads;                                /* 0: one for each processor of the affinity, within the CPU quota */
  int callers_arena;                          /* allocate no arena: wb_set_arena will give one */
  const char *network;                        /* NULL: the first */
  const wb_custom_operator *custom_operators; /* they must last as long as the session */
  size_t custom_operator_count;
  /* The processors to run on, as in "0,4-7", or "all". NULL: the big cores, if there are enough for the threads.
   * The calling thread joins them for the time of each run. */
  const char *affinity;
  const char *backend;        /* NULL or "cpu"; "vulkan" for a GPU; "vulkan:" and an index or a part of a name */
  const char *pipeline_cache; /* a file that keeps a Vulkan driver's compiled shaders for the next process, or NULL */
} wb_options;

#define WB_OPTIONS_INIT {sizeof(wb_options), 0, 0, NULL, NULL, 0, NULL, NULL, NULL}

/* `options` may be NULL. A network with free sizes needs wb_resize before it can run, unless its file hints them. */
WB_API wb_status wb_session_create(const wb_model *model, const wb_options *options, wb_session **session);

/* NULL is allowed. */
WB_API void wb_session_free(wb_session *session);

/* In the model's order. NULL past the last. The struct stays valid, and current, as long as the session. */
WB_API const wb_tensor_info *wb_input(const wb_session *session, int index);
WB_API const wb_tensor_info *wb_output(const wb_session *session, int index);

/* The value that the source model's metadata gives `key`, or NULL. */
WB_API const char *wb_metadata(const wb_session *session, const char *key);

/* A key of the metadata, or NULL past the last. */
WB_API const char *wb_metadata_key(const wb_session *session, int index);

/* The session reads the input in place at each run, and never writes to it. Align it to its element size. */
WB_API wb_status wb_set_input(wb_session *session, int index, const void *data, size_t bytes);

/* Some memory of a frame. A stride of 0 means that there is no padding. */
typedef struct {
  const void *data;
  size_t bytes;        /* that may be read from `data` on */
  size_t row_stride;   /* in bytes */
  size_t pixel_stride; /* 0, or up to 2 for the U and V planes of i420, which Android may interleave */
} wb_frame_plane;

#define WB_MAX_PLANES 3

/* Sets the input of a model that has its own preprocessing, and resizes the session if the frame's size is new. The
 * session reads the planes in place at each run. NV12 and NV21 have two planes, and I420 has three. They may also come
 * as one, with the chroma after the last row of luma. I420's chroma rows then have half the stride. */
WB_API wb_status wb_set_frame(wb_session *session, int width, int height, const wb_frame_plane *planes,
                              int plane_count);

/* Computes every output. On the CPU, it allocates nothing, unless the state has free sizes and needs more room, or
 * the data decides a size. If the caller's arena is then too small, it fails with WB_ERROR_MEMORY, and wb_arena_bytes
 * says what it needs so far. A run that fails leaves the state and the random numbers as they were. */
WB_API wb_status wb_run(wb_session *session);

typedef struct {
  void *data;
  size_t bytes;
} wb_memory;

/* Like wb_run, with memory for each output, or NULL, to spare the caller a copy. An output is computed there if that is
 * aligned to 64 bytes and has just its size, and the model and the backend allow it. Its `data` says where it is. */
WB_API wb_status wb_run_into(wb_session *session, const wb_memory *outputs);

/* Computes only what these outputs need and has not been computed since the last wb_set_input. */
WB_API wb_status wb_run_outputs(wb_session *session, const int *indices, int count);

/* A long run calls `check` about ten times a second, on the thread that runs the session, and stops if that returns
 * anything but 0. The state may then be partly updated. NULL ends the checks. */
WB_API void wb_set_stop_check(wb_session *session, int (*check)(void *user), void *user);

/* Puts the state that outlives a run back to its first contents, and empties a cache. */
WB_API void wb_reset(wb_session *session);

/* Starts the random numbers again, from this seed. A session starts from 0. Each run draws new numbers. */
WB_API void wb_set_seed(wb_session *session, uint64_t seed);

/* How many positions the cache holds, or -1 if no state of the model grows. */
WB_API int64_t wb_cache_length(const wb_session *session);

/* Forgets the positions from `length` on. If the model overwrites any of its state, `length` must be 0. */
WB_API wb_status wb_truncate_cache(wb_session *session, int64_t length);

/* Gives the inputs new sizes: `shapes[i]` has one for each axis of input i, or is NULL to keep them.
 * `arena_bytes`, unless NULL, receives what they need, also when the arena is too small for it.
 * A free size may be 0, and an output's rank may change.
 * After a success, set the inputs again. After a failure the session is as it was. */
WB_API wb_status wb_resize(wb_session *session, const int64_t *const *shapes, size_t *arena_bytes);

/* What the current sizes need, with those that the last run took from the data, for the tensors and the scratch. */
WB_API size_t wb_arena_bytes(const wb_session *session);

/* Uses the caller's memory, aligned to 64 bytes, as the arena. Sessions that never run at once can share it. */
WB_API wb_status wb_set_arena(wb_session *session, void *arena, size_t bytes);

/* ---- Sound ---- */

/* Read the outputs here, and call nothing that changes the session. `samples` counts those of the stream so far. */
typedef void (*wb_answer_function)(void *user, const wb_session *session, int64_t samples);

/* Takes any number of mono samples, at the rate of the metadata's "sound_rate", and calls `answer` for each hop that
 * they complete. The session must be of the network "stream", which a sound preset adds to a file. The first call
 * allocates one block of samples, and wb_reset starts a new stream. */
WB_API wb_status wb_push_samples(wb_session *session, const int16_t *samples, size_t count, wb_answer_function answer,
                                 void *user);

/* Pads the stream as a clip is padded, until its end has been part of an answer, and resets the session. */
WB_API wb_status wb_finish_samples(wb_session *session, wb_answer_function answer, void *user);

/* ---- Vulkan devices ---- */

/* The runtime owns these structs, and may add fields at the end. */
typedef struct {
  int index;
  const char *name;
  const char *kind; /* discrete, integrated, virtual, cpu or other */
  uint64_t memory_bytes;
  int float16_storage, float16_arithmetic;
} wb_device_info;

typedef void (*wb_device_function)(void *user, const wb_device_info *device);

/* Calls `function` for each device, which lasts only until that returns. It fails if there is none. */
WB_API wb_status wb_list_devices(wb_device_function function, void *user);

/* NULL for the cpu backend. */
WB_API const wb_device_info *wb_session_device(const wb_session *session);

/* ---- Profiling ---- */

/* The runtime owns these structs, and may add fields at the end. */
typedef struct {
  const char *source; /* the source model's nodes, a line each */
  const char *operation;
  const char *kernel;
  double multiply_adds;
  double seconds;         /* in the last run, if profiling was on */
  const char *why_on_cpu; /* NULL, unless the session has a device that cannot run this step */
} wb_step_info;

WB_API void wb_set_profiling(wb_session *session, int on);

/* In the order in which they run. NULL past the last. */
WB_API const wb_step_info *wb_step(const wb_session *session, int index);

/* When a thread worked on a step, in seconds of a steady clock. Both are 0 if it had no part in it. */
typedef struct {
  double start, end;
} wb_span;

/* While profiling is on, each step that runs fills `spans[step * threads + thread]`. NULL ends that. */
WB_API wb_status wb_set_trace(wb_session *session, wb_span *spans, size_t count);

/* Receives each tensor that a step has written, counted by `index`, in the runtime's own layout.
 * Its elements are `strides` elements apart, and last only until the hook returns. */
typedef void (*wb_step_hook)(void *user, int step, int index, const wb_tensor_info *tensor, const int64_t *strides);

/* Calls `hook` after each step, on the thread that runs the session. NULL ends that. */
WB_API void wb_set_step_hook(wb_session *session, wb_step_hook hook, void *user);

#ifdef __cplusplus
}
#endif
#endif
