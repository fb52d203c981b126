/* Metal is opened at run time, as the Vulkan loader is, so the library builds without Apple's SDK. */
#include "device/metal/api.h"

#include <string.h>

#ifndef METAL_FRAMEWORK
#define METAL_FRAMEWORK "/System/Library/Frameworks/Metal.framework/Metal"
#endif

struct Metal metal;

/* The framework's handle also finds the runtime's functions, since it depends on them. */
static ingot_status find(void *framework, const char *name, void *function) {
  EntryPoint address = shared_library_find(framework, name);
  memcpy(function, (void *)&address, sizeof address);
  return address ? INGOT_OK : fail(INGOT_ERROR_NO_DEVICE, "Metal lacks the function %s", name);
}

ingot_status metal_start(void) {
  void *framework = shared_library_open(METAL_FRAMEWORK), *send;
  if (!framework) return fail(INGOT_ERROR_NO_DEVICE, "Metal cannot be opened: %s", shared_library_error());
  TRY(find(framework, "objc_msgSend", (void *)&send));
#define LOAD_FUNCTION(name, ...) TRY(find(framework, #name, (void *)&metal.name));
#define LOAD_CLASS(name) metal.name = metal.objc_getClass(#name);
#define LOAD_MESSAGE(name, text, ...)                                                                                  \
  *(void **)&metal.name.send = send;                                                                                   \
  metal.name.selector = metal.sel_registerName(text);
  METAL_FUNCTIONS(LOAD_FUNCTION)
  METAL_CLASSES(LOAD_CLASS)
  METAL_MESSAGES(LOAD_MESSAGE)
  return INGOT_OK;
}

const char *metal_text(Id string) {
  const char *text = SEND(string, utf8);
  return text ? text : "";
}

ingot_status metal_fail(ingot_status status, const char *what, Id error) {
  if (!error) return fail(status, "%s, and gave no reason", what);
  return fail(status, "%s: %s (%s, code %lld, user info %s)", what, metal_text(SEND(error, localized_description)),
              metal_text(SEND(error, domain)), (long long)SEND(error, code),
              metal_text(SEND(SEND(error, user_info), description)));
}
