/* Defines what takes the place of a function under the linker's --wrap. The function itself is then real_NAME. */
#ifndef INGOT_TESTS_DRIVERS_WRAP_H
#define INGOT_TESTS_DRIVERS_WRAP_H

#define WRAP(result, name, parameters)                                                                                 \
  result real_##name parameters __asm__("__real_" #name);                                                              \
  result wrapped_##name parameters __asm__("__wrap_" #name);                                                           \
  result wrapped_##name parameters

#endif
