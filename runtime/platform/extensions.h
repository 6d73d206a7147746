/* Asks the C library for more than standard C. It must come before any of that library's headers. */
#pragma once

#if defined(_WIN32)
#ifndef _CRT_SECURE_NO_WARNINGS
#define _CRT_SECURE_NO_WARNINGS
#endif
#elif defined(__APPLE__)
#ifndef _DARWIN_C_SOURCE
#define _DARWIN_C_SOURCE
#endif
#elif defined(__unix__)
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
/* Or a 32-bit glibc's stat and readdir fail on a large inode number. Android's never do. */
#if __SIZEOF_POINTER__ == 4 && !defined(_FILE_OFFSET_BITS) && !defined(__ANDROID__)
#define _FILE_OFFSET_BITS 64
#endif
#endif
