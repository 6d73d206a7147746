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
#elif defined(__unix__) && !defined(_GNU_SOURCE)
#define _GNU_SOURCE
#endif
