/* The native methods of org.weebill.Native. The Java classes hold the locks, and pass only handles that are alive.
 *
 * Text crosses as bytes of UTF-8, because JNI's own strings are a modified form, in which an emoji is an error. */
#include <jni.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "weebill.h"

#define NATIVE(type, name, ...) \
  JNIEXPORT type JNICALL Java_org_weebill_Native_##name(JNIEnv *env, jclass native, __VA_ARGS__)
#define SUCCEEDS(call) succeeds(env, native, call)

enum { MODEL_ALIGNMENT = 64 };

typedef struct {
  wb_model *model;
  char *copy; /* of a file that came as bytes */
} model_handle;

typedef struct {
  wb_session *session;
  atomic_int is_closing;
} session_handle;

static model_handle *model_of(jlong handle) { return (model_handle *)(intptr_t)handle; }
static session_handle *holder_of(jlong handle) { return (session_handle *)(intptr_t)handle; }
static wb_session *session_of(jlong handle) { return holder_of(handle)->session; }

static jbyteArray bytes_of(JNIEnv *env, const char *text) {
  if (!text) return NULL;
  const jsize length = (jsize)strlen(text);
  const jbyteArray bytes = (*env)->NewByteArray(env, length);
  if (bytes) (*env)->SetByteArrayRegion(env, bytes, 0, length, (const jbyte *)text);
  return bytes;
}

static void throw_failure(JNIEnv *env, jclass native, wb_status status, const char *text) {
  const jbyteArray message = bytes_of(env, text);
  const jmethodID fail = message ? (*env)->GetStaticMethodID(env, native, "fail", "(I[B)V") : NULL;
  if (fail) (*env)->CallStaticVoidMethod(env, native, fail, (jint)status, message);
}

static bool succeeds(JNIEnv *env, jclass native, wb_status status) {
  if (status != WB_OK) throw_failure(env, native, status, wb_error_message());
  return status == WB_OK;
}

/* Zeros, or NULL with an exception. */
static void *allocate(JNIEnv *env, jclass native, size_t bytes) {
  void *memory = calloc(1, bytes + 1);
  if (!memory) throw_failure(env, native, WB_ERROR_MEMORY, "there is not enough memory");
  return memory;
}

static char *text_of(JNIEnv *env, jclass native, jbyteArray bytes) {
  const jsize length = (*env)->GetArrayLength(env, bytes);
  char *text = allocate(env, native, (size_t)length);
  if (text) (*env)->GetByteArrayRegion(env, bytes, 0, length, (jbyte *)text);
  return text;
}

static wb_frame_plane memory_of(JNIEnv *env, jobject direct_buffer) {
  return (wb_frame_plane){.data = (*env)->GetDirectBufferAddress(env, direct_buffer),
                          .bytes = (size_t)(*env)->GetDirectBufferCapacity(env, direct_buffer)};
}

/* ---- Models ---- */

static void free_model(model_handle *handle) {
  wb_model_free(handle->model);
  free(handle->copy);
  free(handle);
}

NATIVE(jlong, loadFile, jbyteArray path_bytes) {
  char *path = text_of(env, native, path_bytes);
  model_handle *handle = path ? allocate(env, native, sizeof *handle) : NULL;
  if (handle && !SUCCEEDS(wb_model_load(path, &handle->model))) free_model(handle), handle = NULL;
  free(path);
  return (jlong)(intptr_t)handle;
}

/* From the array if there is one, and else from the direct buffer. */
NATIVE(jlong, loadBytes, jbyteArray array, jobject buffer, jint start, jint length) {
  model_handle *handle = allocate(env, native, sizeof *handle);
  if (!handle) return 0;
  if ((handle->copy = allocate(env, native, (size_t)length + MODEL_ALIGNMENT))) {
    char *aligned = handle->copy + -(uintptr_t)handle->copy % MODEL_ALIGNMENT;
    if (array) {
      (*env)->GetByteArrayRegion(env, array, start, length, (jbyte *)aligned);
    } else if (length) {
      memcpy(aligned, (const char *)memory_of(env, buffer).data + start, (size_t)length);
    }
    if (SUCCEEDS(wb_model_load_memory(aligned, (size_t)length, &handle->model))) return (jlong)(intptr_t)handle;
  }
  free_model(handle);
  return 0;
}

NATIVE(void, freeModel, jlong model) {
  (void)env, (void)native;
  free_model(model_of(model));
}

NATIVE(jbyteArray, network, jlong model, jint index) {
  (void)native;
  return bytes_of(env, wb_model_network(model_of(model)->model, index));
}

/* ---- Sessions ---- */

static int is_closing(void *handle) { return atomic_load(&((session_handle *)handle)->is_closing); }

NATIVE(jlong, createSession, jlong model, jint threads, jbyteArray network_bytes) {
  char *network = NULL;
  if (network_bytes && !(network = text_of(env, native, network_bytes))) return 0;
  wb_options options = WB_OPTIONS_INIT;
  options.threads = threads;
  options.network = network;
  session_handle *handle = allocate(env, native, sizeof *handle);
  if (handle && !SUCCEEDS(wb_session_create(model_of(model)->model, &options, &handle->session)))
    free(handle), handle = NULL;
  if (handle) wb_set_stop_check(handle->session, is_closing, handle);
  free(network);
  return (jlong)(intptr_t)handle;
}

/* The one call that may come during a run. */
NATIVE(void, stop, jlong session) {
  (void)env, (void)native;
  atomic_store(&holder_of(session)->is_closing, 1);
}

NATIVE(void, freeSession, jlong session) {
  (void)env, (void)native;
  wb_session_free(session_of(session));
  free(holder_of(session));
}

static const wb_tensor_info *port_of(jlong session, jboolean is_output, jint index) {
  return (is_output ? wb_output : wb_input)(session_of(session), index);
}

NATIVE(jbyteArray, portName, jlong session, jboolean is_output, jint index) {
  (void)native;
  const wb_tensor_info *port = port_of(session, is_output, index);
  return bytes_of(env, port ? port->name : NULL);
}

/* As Port's constructor reads them. */
NATIVE(jlongArray, portFacts, jlong session, jboolean is_output, jint index) {
  (void)native;
  enum { BEFORE_SHAPE = 4 };
  const wb_tensor_info *port = port_of(session, is_output, index);
  int32_t scale_bits;
  memcpy(&scale_bits, &port->scale, sizeof scale_bits);
  jlong facts[BEFORE_SHAPE + WB_MAX_RANK] = {port->type, port->free_axes, scale_bits, port->zero_point};
  for (int axis = 0; axis < port->rank; axis++) facts[BEFORE_SHAPE + axis] = port->shape[axis];
  const jlongArray array = (*env)->NewLongArray(env, BEFORE_SHAPE + port->rank);
  if (array) (*env)->SetLongArrayRegion(env, array, 0, BEFORE_SHAPE + port->rank, facts);
  return array;
}

NATIVE(jbyteArray, metadata, jlong session, jboolean is_value, jint index) {
  (void)native;
  const char *key = wb_metadata_key(session_of(session), index);
  return bytes_of(env, key && is_value ? wb_metadata(session_of(session), key) : key);
}

/* There is an element for each input: null, or a size for each of its axes. */
NATIVE(void, resize, jlong session, jobjectArray given) {
  const jsize count = (*env)->GetArrayLength(env, given);
  int64_t (*sizes)[WB_MAX_RANK] = allocate(env, native, (size_t)count * sizeof *sizes);
  const int64_t **shapes = sizes ? allocate(env, native, (size_t)count * sizeof *shapes) : NULL;
  for (jsize i = 0; shapes && i < count; i++) {
    const jlongArray shape = (*env)->GetObjectArrayElement(env, given, i);
    if (!shape) continue;
    (*env)->GetLongArrayRegion(env, shape, 0, wb_input(session_of(session), i)->rank, (jlong *)sizes[i]);
    (*env)->DeleteLocalRef(env, shape);
    shapes[i] = sizes[i];
  }
  if (shapes) SUCCEEDS(wb_resize(session_of(session), shapes, NULL));
  free(shapes);
  free(sizes);
}

NATIVE(void, setInput, jlong session, jint index, jobject buffer) {
  const wb_frame_plane memory = memory_of(env, buffer);
  SUCCEEDS(wb_set_input(session_of(session), index, memory.data, memory.bytes));
}

/* `strides` has each plane's row stride and pixel stride. */
NATIVE(void, setFrame, jlong session, jint width, jint height, jobjectArray buffers, jintArray strides) {
  const jsize count = (*env)->GetArrayLength(env, buffers);
  wb_frame_plane planes[WB_MAX_PLANES];
  for (jsize i = 0; i < count && i < WB_MAX_PLANES; i++) {
    jint own[2];
    (*env)->GetIntArrayRegion(env, strides, 2 * i, 2, own);
    planes[i] = memory_of(env, (*env)->GetObjectArrayElement(env, buffers, i));
    planes[i].row_stride = (size_t)own[0], planes[i].pixel_stride = (size_t)own[1];
  }
  SUCCEEDS(wb_set_frame(session_of(session), width, height, planes, count));
}

NATIVE(void, run, jlong session) { SUCCEEDS(wb_run(session_of(session))); }

/* The session's own memory, until the next run. It is NULL for an output of no bytes. */
NATIVE(jobject, output, jlong session, jint index) {
  const wb_tensor_info *output = wb_output(session_of(session), index);
  if (output->bytes > INT32_MAX) {
    throw_failure(env, native, WB_ERROR_MEMORY, "an output has over 2 GB, which no Java buffer can hold");
    return NULL;
  }
  return output->bytes ? (*env)->NewDirectByteBuffer(env, output->data, (jlong)output->bytes) : NULL;
}

NATIVE(void, reset, jlong session) {
  (void)env, (void)native;
  wb_reset(session_of(session));
}

NATIVE(void, setSeed, jlong session, jlong seed) {
  (void)env, (void)native;
  wb_set_seed(session_of(session), (uint64_t)seed);
}

NATIVE(jlong, cacheLength, jlong session) {
  (void)env, (void)native;
  return wb_cache_length(session_of(session));
}

NATIVE(void, truncateCache, jlong session, jlong length) { SUCCEEDS(wb_truncate_cache(session_of(session), length)); }
