/* What an operator takes and gives, over all its versions. A node that has anything else is refused, so nothing in a
 * file goes unread. In the text "X W B? -> Y indices; group mode=nearest|linear dtype=TYPE", with the schema's names:
 *
 * - The inputs come first. A ? marks an optional one, a ! one that is refused, and a * stands for any number.
 * - The outputs follow the arrow. Without it, there is one.
 * - The attributes follow the semicolon, each perhaps with its supported values in the order in which lowering
 *   numbers them. TYPE stands for the element types.
 *
 * Lowering reads all that is listed, but for the attributes that tests/test_onnx_schemas.py shows to be harmless. */
#ifndef INGOT_ONNX_SIGNATURE_H
#define INGOT_ONNX_SIGNATURE_H

#include "onnx/program.h"

/* These unwind. The first leaves the values of attributes that refer to a function's caller to the second. */
void signature_check(Arena *arena, const Statement *step);
void signature_check_value(Arena *arena, const Statement *step, const char *name, const Attribute *given);

/* The place of `value` among the attribute's supported values, or -1. */
int signature_choice(const Statement *step, const char *name, const char *value);

/* For messages: "the input 'conv.weight' (W)". */
const char *signature_input(Arena *arena, const Statement *step, size_t index);

#endif
