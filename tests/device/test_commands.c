/* The command lists that the model runtime stands on. */
#include "device/command.h"
#include "support.h"

#include <stdio.h>

enum { COUNT = 256 };

#define BY_ADDRESS                                                                                                     \
  "#version 460\n#extension GL_EXT_buffer_reference : require\n"                                                       \
  "layout(local_size_x = 64) in;\n"                                                                                    \
  "layout(buffer_reference) buffer Words { uint at[]; };\n"                                                            \
  "layout(push_constant) uniform Arguments { Words words; };\n"

static const char step_by_address[] =
    BY_ADDRESS "void main() { words.at[gl_GlobalInvocationID.x] = words.at[gl_GlobalInvocationID.x] * 3 + 1; }";

/* `steps` dispatches, each followed by a barrier and a timestamp. The sequence alone owns the kernel. */
static ingot_sequence *make_chain(ingot_buffer *buffer, size_t steps, double cost) {
  ingot_kernel *kernel = make_kernel(step_by_address);
  uint64_t address = ingot_buffer_address(buffer);
  Command commands[64] = {{.kind = COMMAND_TIMESTAMP}};
  for (size_t i = 0; i < steps; i++) {
    commands[3 * i + 1] =
        (Command){COMMAND_DISPATCH, kernel, {COUNT / 64, 1, 1}, &address, sizeof address, .cost = cost};
    commands[3 * i + 2].kind = COMMAND_BARRIER;
    commands[3 * i + 3].kind = COMMAND_TIMESTAMP;
  }
  ingot_sequence *sequence;
  OK(sequence_create(device, commands, 3 * steps + 1, &buffer, 1, &sequence));
  ingot_kernel_release(kernel);
  return sequence;
}

DEFINE_TEST(a_run_is_one_submission_and_nothing_else) {
  ingot_buffer *buffer = counting_buffer(device, COUNT);
  ingot_sequence *sequence = make_chain(buffer, 2, 1e-6);
  expect_words(stream, buffer, 1, 0);
  ingot_device_stats before = ingot_device_statistics(device);
  OK(sequence_run(stream, sequence, NULL));
  OK(sequence_run(stream, sequence, NULL));
  ingot_device_stats after = ingot_device_statistics(device);
  before.submissions += 2;
  assert_memory_equal(&before, &after, sizeof before);
  expect_words(stream, buffer, 81, 40);
  double times[3];
  OK(sequence_times(sequence, times));
  assert_true(times[0] == 0 && times[1] > 0 && times[2] > times[1] && times[2] < 10);
  ingot_buffer_release(buffer);
  assert_int_not_equal(ingot_device_statistics(device).bytes_in_use, 0);
  ingot_sequence_release(sequence);
}

DEFINE_TEST(long_lists_are_split_and_can_be_cancelled) {
  ingot_buffer *buffer = counting_buffer(device, COUNT);
  ingot_sequence *sequence = make_chain(buffer, 4, 1e15);
  atomic_bool cancel = true;
  FAILS(sequence_run(stream, sequence, &cancel), INGOT_ERROR_CANCELLED, "cancelled");
  expect_words(stream, buffer, 1, 0);
  uint64_t before = ingot_device_statistics(device).submissions;
  cancel = false;
  OK(sequence_run(stream, sequence, &cancel));
  assert_int_equal(ingot_device_statistics(device).submissions, before + 4);
  expect_words(stream, buffer, 81, 40);
  double times[5];
  OK(sequence_times(sequence, times));
  assert_true(times[4] > times[1]);
  ingot_sequence_release(sequence);
  ingot_buffer_release(buffer);
}

DEFINE_TEST(a_long_dispatch_is_split_along_its_last_axis) {
  ingot_kernel *kernel = make_kernel(BY_ADDRESS "void main() {\n"
                                                "  uint row = gl_WorkGroupID.y * gl_NumWorkGroups.x * 64;\n"
                                                "  words.at[row + gl_GlobalInvocationID.x] += 7;\n"
                                                "}");
  uint32_t groups = 6 * (5 * ingot_device_describe(device)->compute_units + 1);
  for (int folded = 0; folded < 2; folded++) {
    uint32_t width = folded ? 6 : groups;
    ingot_buffer *buffer = counting_buffer(device, 64 * groups);
    uint64_t address = ingot_buffer_address(buffer), before = ingot_device_statistics(device).submissions;
    Command command = {COMMAND_DISPATCH, kernel,       {width, groups / width, 1}, &address,
                       sizeof address,   .cost = 1e15, .divisible = true};
    ingot_sequence *sequence;
    OK(sequence_create(device, &command, 1, &buffer, 1, &sequence));
    OK(sequence_run(stream, sequence, NULL));
    assert_true(ingot_device_statistics(device).submissions - before >= 3);
    expect_words(stream, buffer, 1, 7);
    ingot_sequence_release(sequence);
    ingot_buffer_release(buffer);
  }
  ingot_kernel_release(kernel);
}

static void note_progress(void *user, const char *stage, size_t done, size_t total) {
  size_t *latest = user;
  assert_string_equal(stage, "compiling kernels");
  assert_true(total == 6 && done >= *latest);
  *latest = done;
}

DEFINE_TEST(many_kernels_are_made_once_each_or_not_at_all) {
  char sources[12][512];
  ingot_kernel_desc descs[12];
  ingot_kernel *kernels[12];
  for (int i = 0; i < 12; i++) {
    snprintf(sources[i], sizeof sources[i], BY_ADDRESS "void main() { words.at[0] = %d; }", i % 6);
    descs[i] = (ingot_kernel_desc){.glsl = sources[i]};
  }
  size_t done = 0;
  OK(kernels_create(device, descs, 12, note_progress, &done, kernels));
  assert_int_equal(done, 6);
  assert_int_equal(ingot_device_statistics(device).kernels_created, 6);
  for (int i = 0; i < 6; i++) assert_ptr_equal(kernels[i], kernels[i + 6]);
  for (int i = 0; i < 12; i++) ingot_kernel_release(kernels[i]);
  descs[3].glsl = GLSL(void main(){});
  descs[7] = (ingot_kernel_desc){.name = "broken", .glsl = GLSL(void main() { missing = 1; })};
  FAILS(kernels_create(device, descs, 12, NULL, NULL, kernels), INGOT_ERROR_COMPILE, "kernel broken: line 2");
  for (int i = 0; i < 12; i++) assert_null(kernels[i]);
}

DEFINE_TEST(a_users_kernel_is_checked_and_joins_a_list) {
  ingot_buffer *buffer = counting_buffer(device, COUNT);
  Binding binding = {buffer, 2, sizeof(uint32_t) * COUNT};
  uint32_t constants[32] = {5, COUNT};
  const uint64_t threads[3] = {COUNT};
  Command command = {.kernel = make_kernel(step_glsl), .constants = constants, .constant_bytes = sizeof constants};
  REFUSED(command_prepare(&command, threads), "has 1 bindings, but was given 0");
  command.bindings = &binding;
  command.binding_count = 1;
  REFUSED(command_prepare(&command, threads), "argument 1 (values) starts at offset 2");
  binding.offset = 0;
  OK(command_prepare(&command, threads));
  assert_int_equal(command.constant_bytes, 8);
  ingot_sequence *sequence;
  OK(sequence_create(device, &command, 1, NULL, 0, &sequence));
  OK(ingot_stream_replay(stream, sequence));
  ingot_sequence_release(sequence);
  ingot_kernel_release(command.kernel);
  expect_words(stream, buffer, 3, 5);
  ingot_buffer_release(buffer);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(a_run_is_one_submission_and_nothing_else), TEST(long_lists_are_split_and_can_be_cancelled),
      TEST(a_long_dispatch_is_split_along_its_last_axis), TEST(many_kernels_are_made_once_each_or_not_at_all),
      TEST(a_users_kernel_is_checked_and_joins_a_list)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
