/* Which of posix.c, win32.c and none.c a build takes. Define WB_NO_OS to take none.c anywhere. */
#pragma once

#if defined(_WIN32) || defined(__APPLE__) || (defined(__unix__) && !defined(__wasm__))
#define WB_THREAD_LOCAL _Thread_local
#else /* start-up code for bare metal seldom sets up such storage */
#define WB_THREAD_LOCAL
#ifndef WB_NO_OS
#define WB_NO_OS
#endif
#endif

#if defined(WB_NO_OS)
#define WB_WIN32 0
#define WB_POSIX 0
#elif defined(_WIN32)
#define WB_WIN32 1
#define WB_POSIX 0
#else
#define WB_WIN32 0
#define WB_POSIX 1
#endif

#if WB_POSIX && defined(__linux__) /* Android too */
#define WB_LINUX 1
#else
#define WB_LINUX 0
#endif

#if WB_POSIX && defined(__APPLE__)
#define WB_APPLE 1
#else
#define WB_APPLE 0
#endif

#define WB_HAS_THREADS (WB_POSIX || WB_WIN32)
#define WB_BINDS_THREADS (WB_LINUX || WB_WIN32)
