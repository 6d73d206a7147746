/* What wb-run needs of Windows. Its narrow functions would garble a name outside the system's code page. */
#include "runner.h"

#ifdef _WIN32
#include <direct.h>
#include <fcntl.h>
#include <io.h>

#include "platform/win32.h"

/* The C library's own parser. CommandLineToArgvW has other rules, and would load the shell's DLLs. */
int __wgetmainargs(int *count, wchar_t ***words, wchar_t ***environment, int expands_wildcards, int *start_info);

static char *narrow_text(const wchar_t *wide) {
  const int bytes = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
  char *text = reallocate(NULL, (size_t)bytes, 1);
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, bytes, NULL, NULL);
  return text;
}

static wchar_t *wide_path(const char *path) {
  wchar_t *wide = wb_wide_path(path);
  if (!wide) fail("%s: %s", path, strerror(errno));
  return wide;
}

static UINT console_code_page;

static void restore_console(void) {
  fflush(stdout);
  SetConsoleOutputCP(console_code_page);
}

void start_program(int *count, char ***words) {
  wchar_t **wide, **environment;
  if (__wgetmainargs(count, &wide, &environment, false, &(int){0})) fail("the command line cannot be read");
  *words = reallocate(NULL, (size_t)*count + 1, sizeof **words);
  for (int i = 0; i <= *count; i++) (*words)[i] = i < *count ? narrow_text(wide[i]) : NULL;
  _setmode(_fileno(stdin), _O_BINARY);
  _setmode(_fileno(stdout), _O_BINARY);
  _setmode(_fileno(stderr), _O_BINARY);
  if ((console_code_page = GetConsoleOutputCP()) && SetConsoleOutputCP(CP_UTF8)) atexit(restore_console);
}

double milliseconds(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return 1e3 * (double)ticks.QuadPart / (double)rate.QuadPart;
}

int process_number(void) { return (int)GetCurrentProcessId(); }
ptrdiff_t read_available(void *data, size_t capacity) { return _read(_fileno(stdin), data, (unsigned)capacity); }
void outlive_reader(void) {}

/* The C library has no errno for ERROR_NO_DATA, so the kind of the file decides. */
bool reader_has_left(void) { return GetFileType(GetStdHandle(STD_OUTPUT_HANDLE)) == FILE_TYPE_PIPE; }

static DWORD attributes_of(const char *path) {
  wchar_t *wide = wide_path(path);
  const DWORD attributes = GetFileAttributesW(wide);
  free(wide);
  return attributes;
}

/* A file that OneDrive keeps is a reparse point too, so only its tag tells a link. */
static bool is_link(const char *path) {
  wchar_t *wide = wide_path(path);
  WIN32_FIND_DATAW found;
  const HANDLE search = FindFirstFileW(wide, &found);
  free(wide);
  return search == INVALID_HANDLE_VALUE || (FindClose(search), IsReparseTagNameSurrogate(found.dwReserved0));
}

file_kind kind_of_file(const char *path) {
  const DWORD attributes = attributes_of(path);
  if (attributes == INVALID_FILE_ATTRIBUTES) return MISSING_FILE;
  if (attributes & FILE_ATTRIBUTE_DIRECTORY) return OTHER_FILE;
  return attributes & FILE_ATTRIBUTE_REPARSE_POINT && is_link(path) ? OTHER_FILE : PLAIN_FILE;
}

static HANDLE open_to_identify(const char *path) {
  const DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  wchar_t *wide = wide_path(path);
  const HANDLE file = CreateFileW(wide, 0, sharing, NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
  free(wide);
  return file;
}

/* Both are open at once, because some file systems keep a file's index only so long. */
bool is_same_file(const char *first, const char *second) {
  const HANDLE files[] = {open_to_identify(first), open_to_identify(second)};
  BY_HANDLE_FILE_INFORMATION a, b;
  const bool is_same = GetFileInformationByHandle(files[0], &a) && GetFileInformationByHandle(files[1], &b) &&
                       a.dwVolumeSerialNumber == b.dwVolumeSerialNumber && a.nFileIndexHigh == b.nFileIndexHigh &&
                       a.nFileIndexLow == b.nFileIndexLow;
  for (int i = 0; i < 2; i++) {
    if (files[i] != INVALID_HANDLE_VALUE) CloseHandle(files[i]);
  }
  return is_same;
}

FILE *open_file(const char *path, const char *mode) {
  wchar_t *wide = wide_path(path);
  FILE *file = _wfopen(wide, (const wchar_t[]){(wchar_t)mode[0], L'b', 0});
  free(wide);
  return file;
}

bool move_file(const char *from, const char *to) {
  wchar_t *source = wide_path(from), *target = wide_path(to);
  const bool is_moved = MoveFileExW(source, target, MOVEFILE_REPLACE_EXISTING);
  free(source);
  free(target);
  if (!is_moved) errno = EACCES; /* the file is read-only, or another program has it open */
  return is_moved;
}

bool remove_file(const char *path) {
  wchar_t *wide = wide_path(path);
  const bool is_removed = !_wremove(wide);
  free(wide);
  return is_removed;
}

/* A drive or a server cannot be made, so only the last part's failure counts. */
void make_folder(const char *path) {
  char *partial = formatted("%s/", path);
  for (char *end = partial; (end = strpbrk(end + 1, "/\\")); *end = '/') {
    const bool is_last = !end[1];
    *end = '\0';
    wchar_t *wide = wide_path(partial);
    const int cause = _wmkdir(wide) ? errno : 0;
    free(wide);
    if (cause && is_last && kind_of_file(partial) == MISSING_FILE) {
      fail("cannot make the folder %s: %s", path, strerror(cause));
    }
  }
  free(partial);
}

struct listing {
  intptr_t search;
  struct _wfinddata64_t found;
  char *name; /* the one that was given last */
};

listing *open_listing(const char *path) {
  if (kind_of_file(path) == PLAIN_FILE) return errno = ENOTDIR, NULL;
  char *pattern = formatted("%s/*", path);
  wchar_t *wide = wide_path(pattern);
  listing *names = reallocate(NULL, 1, sizeof *names);
  names->name = NULL;
  names->search = _wfindfirst64(wide, &names->found);
  const bool is_listed = names->search != -1 || errno == ENOENT; /* an empty drive lacks even "." */
  free(wide);
  free(pattern);
  if (!is_listed) free(names);
  return is_listed ? names : NULL;
}

const char *next_name(listing *names) {
  if (names->search == -1 || (names->name && _wfindnext64(names->search, &names->found))) return NULL;
  free(names->name);
  return names->name = narrow_text(names->found.name);
}

void close_listing(listing *names) {
  if (names->search != -1) _findclose(names->search);
  free(names->name);
  free(names);
}
#endif
