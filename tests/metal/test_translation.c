/* What the MSL says, where only speed would show it. */
#include "device/compiler.h"
#include "device/metal/metal.h"
#include "support.h"

/* The caller frees the result. */
static char *translate(const char *body) {
  static const ingot_kernel_info no_parameters;
  char source[2048];
  snprintf(source, sizeof source,
           "#version 460\n#extension GL_EXT_control_flow_attributes : require\n"
           "layout(push_constant) uniform P { vec4 v; float x; int n; uint u; };\n"
           "shared float y; shared uint high, low; shared uvec3 highs, lows;\n"
           "void main() { %s }",
           body);
  Blob spirv, msl;
  OK(compile_glsl(source, NULL, 3, &spirv));
  OK(metal_translate(&(Program){"test", spirv.data, spirv.size, &no_parameters}, &msl));
  free(spirv.data);
  return msl.data;
}

/* The kernel's loops in order: U for one that is unrolled, K for one that is kept, and a dash for one with no hint. */
static void expect_loops(const char *body, const char *wanted) {
  char *msl = translate(body), got[16] = "", hint = '-';
  for (char *line = strtok(strstr(msl, "kernel void"), "\n"); line; line = strtok(NULL, "\n")) {
    line += strspn(line, " ");
    assert_null(strstr(line, "loop_"));
    if (!strncmp(line, "for (", 5) || !strncmp(line, "while (", 7) || !strcmp(line, "do"))
      got[strlen(got)] = hint;
    else
      assert_int_equal(hint, '-');
    hint = !strcmp(line, "#pragma clang loop unroll(full)") ? 'U' : strstr(line, "unroll(disable)") ? 'K' : '-';
  }
  assert_string_equal(got, wanted);
  free(msl);
}

static void loops_keep_their_hints(void **state) {
  (void)state;
  expect_loops("for (int i = 0; i < n; i++) y += x;", "-");
  expect_loops("[[unroll]] for (int i = 0; i < 4; i++) y += x; for (int i = 0; i < n; i++) y *= x;", "U-");
  expect_loops("[[dont_unroll]] for (int i = 0; i < n; i++) for (int j = 0; j < i; j++)"
               "  [[unroll]] for (int k = 0, l = j; k < 3; k++, l += 2) if (l > 1) y += x; else continue;",
               "K-U");
  expect_loops("int i = 0; [[dont_unroll]] do { [[unroll]] while (i % 4 != 3) i++; } while (++i < n); y = i;", "KU");
  expect_loops(
      "if (n > 0) [[unroll]] for (int i = 0; i < 4 && y < x; i++) y += x; else [[loop]] for (;;) if (++y > x) break;",
      "UK");
}

static void arithmetic_is_open_to_the_optimiser(void **state) {
  (void)state;
  char *msl = translate("precise vec4 w = v * x; precise float z = w.x + w.y - w.z; y = z;"
                        "umulExtended(u, u, high, low); umulExtended(uvec3(u, n, 3), uvec3(u), highs, lows);");
  assert_null(strstr(msl, "optnone]] T ")); /* The helpers for matrices come along, unused. */
  assert_null(strstr(msl, "mulhi"));
  const char *kernel = strstr(msl, "kernel void");
  assert_true(strstr(kernel, "spvFMul(") && strstr(kernel, "spvFAdd(") && strstr(kernel, "spvFSub("));
  free(msl);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(loops_keep_their_hints),
                                     cmocka_unit_test(arithmetic_is_open_to_the_optimiser)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
