/* Windows' own header, and paths as its wide functions take them. wb-run uses this too. */
#pragma once

#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

/* The caller frees it. NULL, with errno set, for text that is not UTF-8. */
static inline wchar_t *wb_wide_text(const char *text) {
  const int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
  wchar_t *wide = length ? malloc((size_t)length * sizeof *wide) : NULL;
  if (wide) MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, length);
  if (!length) errno = EILSEQ;
  return wide;
}

/* The same for a path, which becomes absolute. One near MAX_PATH or past it gets the prefix that lifts that limit. */
static inline wchar_t *wb_wide_path(const char *path) {
  enum { ROOM = 8, MAX_FOLDER = MAX_PATH - 12 };
  wchar_t *given = wb_wide_text(path);
  const DWORD capacity = given ? GetFullPathNameW(given, 0, NULL, NULL) : 0;
  wchar_t *result = capacity ? malloc((ROOM + capacity) * sizeof *result) : NULL;
  const DWORD length = result ? GetFullPathNameW(given, capacity, result + ROOM, NULL) : 0;
  if (!length || length >= capacity) {
    free(result);
    return given;
  }
  free(given);
  const wchar_t *full = result + ROOM, *prefix = L"";
  if (length >= MAX_FOLDER && full[1] == L':') {
    prefix = L"\\\\?\\";
  } else if (length >= MAX_FOLDER && full[2] != L'?' && full[2] != L'.') { /* \\server\share */
    prefix = L"\\\\?\\UNC";
    full++;
  }
  memcpy(result, prefix, wcslen(prefix) * sizeof *result);
  memmove(result + wcslen(prefix), full, (wcslen(full) + 1) * sizeof *result);
  return result;
}
