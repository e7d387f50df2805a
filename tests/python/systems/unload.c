/* Loads twice.dll while a thread runs, and unloads it, twice. Each thread has its own last error.
 */
#include <stdio.h>
#include <string.h>
#include <windows.h>

#include "twice.h"

static HANDLE loaded;
static const char* (*error)(const TenonContext*);

static void* find(HMODULE library, const char* name) {
  return (void*)GetProcAddress(library, name);
}

static DWORD WINAPI has_no_error(void* unused) {
  (void)unused;
  WaitForSingleObject(loaded, INFINITE);
  return strlen(error(NULL)) == 0;
}

static int use(void) {
  HANDLE thread = CreateThread(NULL, 0, has_no_error, NULL, 0, NULL);
  HMODULE library = LoadLibraryA("twice.dll");
  int (*create)(const TenonOptions*, TenonContext**) = find(library, "twice_create");
  void (*destroy)(TenonContext*) = find(library, "twice_destroy");
  TenonOptions options = {.size = sizeof options, .threads = -1};
  TenonContext* context = NULL;
  DWORD is_apart = 0;
  error = find(library, "twice_error");
  if (create(&options, &context) == 0 || strstr(error(NULL), "negative") == NULL) return 0;
  SetEvent(loaded);
  WaitForSingleObject(thread, INFINITE);
  GetExitCodeThread(thread, &is_apart);
  options.threads = 2;
  if (create(&options, &context) != 0) return 0;
  destroy(context);
  return is_apart && FreeLibrary(library) && GetModuleHandleA("twice.dll") == NULL;
}

int main(void) {
  loaded = CreateEventA(NULL, FALSE, FALSE, NULL);
  for (int turn = 0; turn < 2; ++turn) puts(use() ? "passed" : "failed");
  return 0;
}
