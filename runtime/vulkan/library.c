/* Finds the system's Vulkan library, or the one that WEEBILL_VULKAN_LIBRARY names. */
#include <stdlib.h>

#include "vulkan/loader.h"

#if WB_WIN32
#include "platform/win32.h"

/* Drivers put the loader in System32. The working folder and PATH, where anyone may have put one, are not searched. */
static HMODULE open_system_library(void) { return LoadLibraryExW(L"vulkan-1.dll", NULL, LOAD_LIBRARY_SEARCH_SYSTEM32); }

static HMODULE open_named_library(const wchar_t *path) {
  wchar_t full[4 * MAX_PATH];
  const DWORD length = GetFullPathNameW(path, ARRAYSIZE(full), full, NULL);
  if (!length || length >= ARRAYSIZE(full)) return NULL;
  return LoadLibraryExW(full, NULL, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_SYSTEM32);
}

wb_status wb_vk_open_library(void **library) {
  const wchar_t *named = _wgetenv(L"WEEBILL_VULKAN_LIBRARY");
  if ((*library = named && *named ? open_named_library(named) : open_system_library())) return WB_OK;
  return wb_fail(
      WB_ERROR_DEVICE,
      "the Vulkan loader cannot be opened (Windows reports error %lu). Install the GPU's driver, or give the "
      "path of vulkan-1.dll in WEEBILL_VULKAN_LIBRARY",
      GetLastError());
}

PFN_vkGetInstanceProcAddr wb_vk_entry_point(void *library) {
  return (PFN_vkGetInstanceProcAddr)(void (*)(void))GetProcAddress(library, "vkGetInstanceProcAddr");
}
#else
#include <dlfcn.h>

#if WB_APPLE /* a bare name would be looked for in the working folder too, and not in Homebrew's */
#define LIBRARY_PACKAGE "Homebrew's molten-vk"
static const char *const library_names[] = {
    "@rpath/libvulkan.1.dylib",          "/usr/local/lib/libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
    "@rpath/libMoltenVK.dylib",          "/usr/local/lib/libMoltenVK.dylib", "/opt/homebrew/lib/libMoltenVK.dylib",
    "@rpath/MoltenVK.framework/MoltenVK"};
#else /* Android has only the first */
#define LIBRARY_PACKAGE "Debian's libvulkan1"
static const char *const library_names[] = {"libvulkan.so", "libvulkan.so.1"};
#endif

wb_status wb_vk_open_library(void **library) {
  const char *named = getenv("WEEBILL_VULKAN_LIBRARY");
  const bool is_named = named && *named;
  const size_t count = is_named ? 1 : sizeof library_names / sizeof *library_names;
  for (size_t i = 0; i < count; i++) {
    if ((*library = dlopen(is_named ? named : library_names[i], RTLD_NOW | RTLD_LOCAL))) return WB_OK;
  }
  return wb_fail(WB_ERROR_DEVICE,
                 "the Vulkan loader cannot be opened (%.300s). Install it, as " LIBRARY_PACKAGE
                 ", or give its path in WEEBILL_VULKAN_LIBRARY",
                 dlerror());
}

PFN_vkGetInstanceProcAddr wb_vk_entry_point(void *library) {
  PFN_vkGetInstanceProcAddr function;
  void *symbol = dlsym(library, "vkGetInstanceProcAddr");
  memcpy(&function, &symbol, sizeof function);
  return function;
}
#endif
