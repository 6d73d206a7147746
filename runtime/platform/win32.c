/* Memory, the clock, files, threads and processors on Windows. Paths are UTF-8. */
#include "platform/extensions.h"

#include "platform/platform.h"
#include "platform/threads.h"

#if WB_WIN32
#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <stdio.h>
#include <sys/stat.h>

#include "platform/win32.h"

void *wb_map_memory(size_t bytes, bool is_all_used) {
  (void)is_all_used;
  return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void wb_unmap(void *mapping, size_t bytes) {
  (void)bytes;
  if (mapping) VirtualFree(mapping, 0, MEM_RELEASE);
}

double wb_seconds(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return (double)ticks.QuadPart / (double)rate.QuadPart;
}

/* ---- Files ---- */

static wb_status map_file(int file, wb_contents *contents) {
  const HANDLE section = CreateFileMappingW((HANDLE)_get_osfhandle(file), NULL, PAGE_READONLY, 0, 0, NULL);
  contents->data = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, contents->bytes) : NULL;
  const unsigned long error = GetLastError();
  if (section) CloseHandle(section);
  return contents->data ? WB_OK : wb_fail(WB_ERROR_FILE, "it cannot be mapped: Windows reports error %lu", error);
}

static wb_status copy_file(int file, wb_contents *contents) {
  WB_TRY(wb_allocate_contents(contents));
  for (size_t done = 0; done < contents->bytes;) {
    const int count =
        _read(file, contents->data + done, (unsigned)wb_min((ptrdiff_t)(contents->bytes - done), 1 << 24));
    if (count <= 0) return wb_fail_to_read(count < 0);
    done += (size_t)count;
  }
  VirtualProtect(contents->data, contents->bytes, PAGE_READONLY, &(DWORD){0});
  return WB_OK;
}

static wb_status load_open_file(int file, int64_t limit, bool maps, wb_contents *contents) {
  struct _stat64 status;
  if (_fstat64(file, &status)) return wb_fail_to_read(true);
  WB_TRY(wb_size_contents((status.st_mode & _S_IFMT) == _S_IFREG, status.st_size, limit, contents));
  return !contents->bytes ? WB_OK : maps ? map_file(file, contents) : copy_file(file, contents);
}

static bool is_folder(const wchar_t *path) {
  const DWORD attributes = GetFileAttributesW(path);
  return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
}

wb_status wb_load_file(const char *path, int64_t limit, bool maps, wb_contents *contents) {
  *contents = (wb_contents){0};
  wchar_t *wide = wb_wide_path(path);
  if (!wide) return wb_fail(WB_ERROR_FILE, "%s", errno == EILSEQ ? "the path is not in UTF-8" : strerror(errno));
  const int file = _wopen(wide, _O_RDONLY | _O_BINARY | _O_NOINHERIT);
  const wb_status status = file >= 0         ? load_open_file(file, limit, maps, contents)
                           : is_folder(wide) ? wb_size_contents(false, 0, limit, contents)
                                             : wb_fail_to_read(true);
  if (file >= 0) _close(file);
  free(wide);
  if (status != WB_OK) wb_free_contents(contents);
  return status;
}

void wb_free_contents(wb_contents *contents) {
  MEMORY_BASIC_INFORMATION pages;
  if (contents->data && VirtualQuery(contents->data, &pages, sizeof pages) && pages.Type == MEM_MAPPED) {
    UnmapViewOfFile(contents->data);
  } else {
    wb_unmap(contents->data, contents->bytes);
  }
  *contents = (wb_contents){0};
}

bool wb_replace_file(const char *path, const char *data, size_t bytes) {
  char name[4096];
  if (snprintf(name, sizeof name, "%s.%lu", path, GetCurrentThreadId()) >= (int)sizeof name) return false;
  wchar_t *target = wb_wide_path(path), *partial = target ? wb_wide_path(name) : NULL;
  const int file = partial ? _wopen(partial, _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY, _S_IREAD | _S_IWRITE) : -1;
  bool is_replaced = false;
  if (file >= 0) {
    const bool is_written = bytes <= INT32_MAX && _write(file, data, (unsigned)bytes) == (int)bytes;
    is_replaced = !_close(file) && is_written && MoveFileExW(partial, target, MOVEFILE_REPLACE_EXISTING);
    if (!is_replaced) DeleteFileW(partial);
  }
  free(target);
  free(partial);
  return is_replaced;
}

/* ---- Threads ---- */

static unsigned __stdcall enter_thread(void *argument) {
  wb_thread *thread = argument;
  thread->work(thread);
  return 0;
}

int wb_start_thread(wb_thread *thread) {
  thread->handle = (HANDLE)_beginthreadex(NULL, 0, enter_thread, thread, 0, NULL);
  if (!thread->handle) return EAGAIN;
  GROUP_AFFINITY affinity; /* a new thread has the process's */
  if (GetThreadGroupAffinity(GetCurrentThread(), &affinity)) SetThreadGroupAffinity(thread->handle, &affinity, NULL);
  return 0;
}

void wb_join_thread(wb_thread *thread) {
  WaitForSingleObject(thread->handle, INFINITE);
  CloseHandle(thread->handle);
}

_Static_assert(sizeof(SRWLOCK) == sizeof(wb_mutex) && sizeof(CONDITION_VARIABLE) == sizeof(wb_condition), "pointers");

void wb_yield(void) { SwitchToThread(); }
void wb_create_mutex(wb_mutex *mutex) { InitializeSRWLock((SRWLOCK *)mutex); }
void wb_destroy_mutex(wb_mutex *mutex) { (void)mutex; }
void wb_lock(wb_mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void wb_unlock(wb_mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }
void wb_create_condition(wb_condition *condition) { InitializeConditionVariable((CONDITION_VARIABLE *)condition); }
void wb_destroy_condition(wb_condition *condition) { (void)condition; }
void wb_wake_all(wb_condition *condition) { WakeAllConditionVariable((CONDITION_VARIABLE *)condition); }
long wb_process_id(void) { return (long)GetCurrentProcessId(); }

void wb_wait(wb_condition *condition, wb_mutex *mutex) {
  SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, INFINITE, 0);
}

/* ---- Processors: those of the calling thread's group, which has at most 64 ---- */

static GROUP_AFFINITY own_affinity(void) {
  GROUP_AFFINITY affinity = {.Mask = 1};
  GetThreadGroupAffinity(GetCurrentThread(), &affinity);
  return affinity;
}

wb_processors wb_allowed_processors(void) { return (wb_processors){{own_affinity().Mask}}; }

void wb_bind_thread(const wb_processors *set) {
  const GROUP_AFFINITY affinity = {.Mask = set->words[0], .Group = own_affinity().Group};
  SetThreadGroupAffinity(GetCurrentThread(), &affinity, NULL);
}

/* All but those of the lowest class, which is the slowest. */
bool wb_find_big_processors(const char *folder, const wb_processors *allowed, wb_processors *big) {
  enum { EFFICIENCY_CLASS_AT = 1 }; /* in a core's record. Older headers call that byte reserved */
  (void)folder;
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, NULL, &bytes);
  char *records = malloc(bytes);
  if (!records || !GetLogicalProcessorInformationEx(RelationProcessorCore, (void *)records, &bytes)) bytes = 0;
  const WORD group = own_affinity().Group;
  KAFFINITY little = 0;
  unsigned lowest = UINT8_MAX;
  for (DWORD at = 0; at < bytes;) {
    const SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX *record = (const void *)(records + at);
    const GROUP_AFFINITY *core = record->Processor.GroupMask;
    const unsigned efficiency_class = ((const BYTE *)&record->Processor)[EFFICIENCY_CLASS_AT];
    at += record->Size;
    if (core->Group != group || !(core->Mask & allowed->words[0]) || efficiency_class > lowest) continue;
    little = (efficiency_class < lowest ? 0 : little) | core->Mask;
    lowest = efficiency_class;
  }
  free(records);
  *big = (wb_processors){{allowed->words[0] & ~little}};
  return little && big->words[0];
}

#ifdef __aarch64__
unsigned wb_arm_extensions(void) {
  enum { DOT_PRODUCT = 43, I8MM = 66 }; /* older headers lack their names */
  /* Every core with dot products that Windows runs on has float16 arithmetic too. */
  return (IsProcessorFeaturePresent(DOT_PRODUCT) ? WB_ISA_NEONDOT | WB_ISA_NEONHALF : 0) |
         (IsProcessorFeaturePresent(I8MM) ? WB_ISA_NEONI8MM : 0);
}
#endif
#endif
