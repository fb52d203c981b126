/* Matches a run's tensors with the model's ports, and refuses those that do not fit. */
#include "model/internal.h"

#include <string.h>

/* The port called `name`, looked for first where the caller's order suggests; `count` if there is none. */
static size_t find_port(const ingot_port *ports, size_t count, const char *name, size_t position) {
  if (!name) return MIN(position, count);
  for (size_t i = 0; i < count; i++)
    if (!strcmp(ports[(position + i) % count].name, name)) return (position + i) % count;
  return count;
}

static _Noreturn void refuse_name(Run *run, const char *what, const char *name, const ingot_port *ports, size_t count) {
  Text names = {.arena = run->arena};
  for (size_t i = 0; i < count; i++) text_format(&names, "%s\"%s\"", i ? ", " : "", ports[i].name);
  if (!name) run_refuse(run, "there are more %ss than the model has: %s", what, count ? names.data : "none");
  run_refuse(run, "the model has no %s \"%s\"; it has %s", what, name, count ? names.data : "none");
}

static const char *dims_text(Run *run, int rank, const int64_t *dims, const char *const *names) {
  Text text = {.arena = run->arena};
  for (int i = 0; i < rank; i++) {
    text_add(&text, i ? ", " : "");
    if (names && dims[i] < 0)
      text_add(&text, names[i] ? names[i] : "?");
    else
      text_format(&text, "%lld", (long long)dims[i]);
  }
  return arena_format(run->arena, "[%s]", text_string(&text));
}

static void check_device(Run *run, const ingot_tensor *tensor, const char *what, const char *name) {
  if (!!tensor->data + !!tensor->buffer + !!tensor->image > 1)
    run_refuse(run, "%s \"%s\" has more than one of data, buffer and image", what, name);
  if (tensor->buffer && ingot_buffer_device(tensor->buffer) != run->model->runtime.device)
    run_refuse(run, "%s \"%s\" is on another device than the model", what, name);
}

void run_check_buffer(Run *run, const ingot_tensor *tensor, const char *what, const char *name) {
  size_t size = ingot_buffer_size(tensor->buffer), bytes = ingot_tensor_bytes(tensor);
  if (tensor->offset > size || bytes > size - tensor->offset)
    run_refuse(run, "%s \"%s\" takes %zu bytes from offset %zu, but its buffer has %zu", what, name, bytes,
               tensor->offset, size);
}

static void check_tensor(Run *run, const ingot_tensor *tensor, const ingot_port *port) {
  const char *type = ingot_type_name(tensor->type);
  if (!type || (port->type && tensor->type != port->type))
    run_refuse(run, "input \"%s\" is %s, but the model takes %s", port->name, type ? type : "of no known type",
               port->type ? ingot_type_name(port->type) : "a known one");
  if (tensor->rank < 0 || tensor->rank > INGOT_MAX_RANK)
    run_refuse(run, "input \"%s\" has rank %d; the limit is %d", port->name, tensor->rank, INGOT_MAX_RANK);
  size_t bytes = ingot_tensor_bytes(tensor);
  if (bytes > SIZE_MAX >> 16)
    run_refuse(run, "input \"%s\" has the impossible shape %s", port->name,
               dims_text(run, tensor->rank, tensor->shape, NULL));
  bool fits = port->rank < 0 || port->rank == tensor->rank;
  for (int i = 0; fits && i < port->rank; i++) fits = port->shape[i] < 0 || port->shape[i] == tensor->shape[i];
  if (!fits && !port->is_sequence)
    run_refuse(run, "input \"%s\" has the shape %s, but the model takes %s", port->name,
               dims_text(run, tensor->rank, tensor->shape, NULL),
               dims_text(run, port->rank, port->shape, port->dim_names));
  check_device(run, tensor, "input", port->name);
  if (bytes && tensor_on_host(tensor) && !tensor->data) run_refuse(run, "input \"%s\" has no data", port->name);
  if (tensor->buffer) run_check_buffer(run, tensor, "input", port->name);
}

static void check_input(Run *run, const ingot_tensor *input, const ingot_port *port) {
  if (input->kind == INGOT_TENSOR_ABSENT && !port->is_optional)
    run_refuse(run, "input \"%s\" is not optional", port->name);
  if (input->kind == INGOT_TENSOR_ABSENT) return;
  if (input->kind != (port->is_sequence ? INGOT_TENSOR_SEQUENCE : INGOT_TENSOR))
    run_refuse(run, "input \"%s\" must be a %s", port->name, port->is_sequence ? "sequence" : "tensor");
  if (port->is_sequence && input->item_count && !input->items) run_refuse(run, "input \"%s\" has no items", port->name);
  for (size_t i = 0; i < tensor_piece_count(input); i++) check_tensor(run, TENSOR_PIECE(input, i), port);
}

static size_t find_output(Run *run, const ingot_model_info *info, size_t position) {
  const char *name = run->outputs[position].name;
  size_t port = find_port(info->outputs, info->output_count, name, position);
  if (port < info->output_count) return port;
  for (size_t i = 0; name && i < info->value_count; i++)
    if (!strcmp(info->values[i].name, name)) return info->output_count + i;
  refuse_name(run, "output", name, info->outputs, info->output_count);
}

void run_check(Run *run) {
  static const ingot_tensor absent = {.kind = INGOT_TENSOR_ABSENT};
  const ingot_model_info *info = onnx_info(run->model->onnx);
  size_t ports = info->input_count + info->default_count;
  if ((run->given_count && !run->given) || (run->output_count && !run->outputs))
    run_refuse(run, "the list of inputs or outputs is NULL");
  run->inputs = NEW(run->arena, const ingot_tensor *, ports);
  for (size_t i = 0; i < run->given_count; i++) {
    size_t port = find_port(info->inputs, ports, run->given[i].name, i);
    if (port == ports) refuse_name(run, "input", run->given[i].name, info->inputs, info->input_count);
    if (run->inputs[port]) run_refuse(run, "input \"%s\" is given twice", info->inputs[port].name);
    run->inputs[port] = &run->given[i];
    check_input(run, &run->given[i], &info->inputs[port]);
  }
  for (size_t i = 0; i < info->input_count; i++) {
    if (!run->inputs[i] && !info->inputs[i].is_optional)
      run_refuse(run, "input \"%s\" is missing", info->inputs[i].name);
    if (!run->inputs[i]) run->inputs[i] = &absent;
  }
  run->wanted = NEW(run->arena, size_t, run->output_count);
  for (size_t i = 0; i < run->output_count; i++) {
    run->wanted[i] = find_output(run, info, i);
    if (run->outputs[i].owned)
      run_refuse(run, "output \"%s\" still holds an earlier result; release it first", run_output_name(run, i));
    check_device(run, &run->outputs[i], "output", run_output_name(run, i));
  }
}

const char *run_output_name(const Run *run, size_t output) {
  const ingot_model_info *info = onnx_info(run->model->onnx);
  size_t port = run->wanted[output];
  return port < info->output_count ? info->outputs[port].name : info->values[port - info->output_count].name;
}
