#include "base/builtins.h"
#include "device/command.h"

#include <ingot/device.h>
#include <stdlib.h>

size_t ingot_tensor_bytes(const ingot_tensor *tensor) {
  if (!tensor || tensor->rank < 0 || tensor->rank > INGOT_MAX_RANK) return SIZE_MAX;
  size_t bits = (size_t)ingot_type_bits(tensor->type);
  bool empty = false, overflows = false;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->shape[axis] < 0) return SIZE_MAX;
    empty |= !tensor->shape[axis];
    overflows |= size_mul_overflows(bits, (size_t)tensor->shape[axis], &bits);
  }
  if (empty) return 0;
  return overflows ? SIZE_MAX : bits / 8 + (bits % 8 != 0);
}

void ingot_tensor_release(ingot_tensor *tensor) {
  if (!tensor || !tensor->owned) return;
  for (size_t i = 0; i < tensor->item_count; i++) ingot_tensor_release(&tensor->items[i]);
  free(tensor->items);
  if (tensor->holder)
    loan_end(tensor->holder);
  else
    free(tensor->data);
  ingot_buffer_release(tensor->buffer);
  ingot_image_release(tensor->image);
  *tensor = (ingot_tensor){.name = tensor->name, .on_device = tensor->on_device, .pinned = tensor->pinned};
}
